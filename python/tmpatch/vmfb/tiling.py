"""Where IREE's data tiling compiles without a word and gives wrong numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from torch_mlir import ir

from tmpatch.pipeline import all_ops

_LOOP = re.compile(r"torch\.prim\.Loop|scf\.(for|while)|onnx\.(Loop|Scan)")
_PRODUCT = re.compile(r"mm$|matmul|conv|linear|einsum", re.IGNORECASE)
_DUMP_KERNELS = "--iree-hal-dump-executable-sources-to="
# From a `linalg.index` to the end of its op, whose result has a tiled layout.
_INDEX_IN_TILES = re.compile(r"= linalg\.index [^}]*\} -> \(?tensor<[^>]*, #")


def multiplies_in_dynamic_loop(module: ir.Module) -> bool:
    """A tiled product of a tensor whose size a loop carries comes out as zeros."""
    return any(
        _LOOP.fullmatch(_name(loop))
        and any("?" in str(result.type) for result in loop.results)
        and any(_PRODUCT.search(_name(op)) for op in all_ops(loop))
        for loop in all_ops(module)
    )


def kernel_dump(flags: Sequence[str], scratch: str) -> tuple[str, Path]:
    """The flag that makes IREE write out its kernels, and their folder: the user's, if `flags` name one."""
    flag = next(
        (f for f in flags if f.startswith(_DUMP_KERNELS)), f"{_DUMP_KERNELS}{Path(scratch, 'kernels')}"
    )
    return flag, Path(flag.removeprefix(_DUMP_KERNELS))


def counts_in_tiles(kernels: Path) -> bool:
    """IREE fuses an op that depends on an element's position, such as a causal mask, into the product before it.

    The op then takes positions in a tile for positions in the tensor. Only the kernels show what was fused.
    """
    return any(_INDEX_IN_TILES.search(file.read_text(errors="replace")) for file in kernels.glob("*.mlir"))


def _name(op: ir.Operation) -> str:
    if op.name == "torch.operator":
        return str(op.attributes["name"].value)
    return op.name
