"""Where IREE, with the flags that make it fast, compiles without a word and gives wrong numbers."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import all_ops

_LOOP = re.compile(r"torch\.prim\.Loop|scf\.(for|while)|onnx\.(Loop|Scan)")
_BRANCH = re.compile(r"torch\.prim\.If|scf\.if|onnx\.If")
_PRODUCT = re.compile(r"mm$|matmul|conv|linear|einsum", re.IGNORECASE)
_DUMP_KERNELS = "--iree-hal-dump-executable-sources-to="
# From a `linalg.index` to the end of its op, whose result has a tiled layout.
_INDEX_IN_TILES = re.compile(r"= linalg\.index [^}]*\} -> \(?tensor<[^>]*, #")
_EXPANSION = re.compile(r"tensor\.expand_shape \S+ (?P<groups>\[\[.*?\]\]) output_shape \[(?P<sizes>.*?)\]")
_TILES_WRITTEN = re.compile(
    r"writeonly:[^>]*innerDimsPos = (?P<axes>\[.*?\]), innerTileSizes = (?P<tiles>\[.*?\])"
)
_BINDING = re.compile(r"binding\.subspan .*dispatch\.tensor<(\w+):")


def multiplies_in_dynamic_loop(module: ir.Module | ir.OpView) -> bool:
    """A tiled product of a tensor whose size a loop carries comes out as zeros."""
    return any(
        _LOOP.fullmatch(_name(loop))
        and any("?" in str(result.type) for result in loop.results)
        and any(_PRODUCT.search(_name(op)) for op in all_ops(loop))
        for loop in all_ops(module)
    )


def has_jumps(module: ir.Module) -> bool:
    return any(_LOOP.fullmatch(name) or _BRANCH.fullmatch(name) for name in map(_name, all_ops(module)))


def kernel_dump(flags: Sequence[str], scratch: str) -> tuple[str, Path]:
    """The flag that makes IREE write out its kernels, and their folder: the user's, if `flags` name one."""
    flag = next(
        (f for f in flags if f.startswith(_DUMP_KERNELS)), f"{_DUMP_KERNELS}{Path(scratch, 'kernels')}"
    )
    return flag, Path(flag.removeprefix(_DUMP_KERNELS))


def wrongly_tiled(kernels: Path) -> list[str]:
    """The names of such kernels. Only they show what IREE has fused."""
    texts = _texts(kernels, "*.mlir")
    return [name for name, text in texts if _counts_in_tiles(text) or _pads_batches_as_one(text)]


def mixes_up_constants(kernels: Path) -> bool:
    """Where a kernel without inputs computes several constants at load time, IREE stores the first for all."""
    accesses = (_BINDING.findall(text) for _, text in _texts(kernels, "*_initializer_*.mlir"))
    return any(len(each) > 1 and set(each) == {"writeonly"} for each in accesses)


def _texts(kernels: Path, pattern: str) -> Iterator[tuple[str, str]]:
    return ((file.stem, file.read_text(errors="replace")) for file in sorted(kernels.glob(pattern)))


def _counts_in_tiles(kernel: str) -> bool:
    """An op that depends on an element's position, such as a causal mask, is fused into the product before it.

    It then takes positions in a tile for positions in the tensor.
    """
    return bool(_INDEX_IN_TILES.search(kernel))


def _pads_batches_as_one(kernel: str) -> bool:
    """Rows that are split into batches and then tiled are tiled first, without the padding between the batches."""
    if "set_encoding" not in kernel:
        return False
    layouts = {(found["axes"], found["tiles"]) for found in _TILES_WRITTEN.finditer(kernel)}
    for expansion in _EXPANSION.finditer(kernel):
        sizes = [int(size) if size.isdecimal() else math.nan for size in expansion["sizes"].split(", ")]
        for axes, tiles in layouts:
            tile = dict(zip(json.loads(axes), json.loads(tiles)))
            for *batches, rows in json.loads(expansion["groups"]):
                count, size = math.prod(sizes[axis] for axis in batches), tile.get(rows, 1)
                if count == 1 or size == 1 or tile.keys() & batches:
                    continue
                # Where the padding adds up to another tile, IREE notices. A dynamic size compares as NaN does.
                padding = -sizes[rows] % size
                if padding != 0 and not count * padding >= size:
                    return True
    return False


def _name(op: ir.Operation) -> str:
    if op.name == "torch.operator":
        return str(op.attributes["name"].value)
    return op.name
