"""Where IREE compiles without a word and gives wrong numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import all_ops
from tmpatch.errors import TmpatchError

_LOOP = re.compile(r"torch\.prim\.Loop|scf\.(for|while)|onnx\.(Loop|Scan)")
_BRANCH = re.compile(r"torch\.prim\.If|scf\.if|onnx\.If")
_DUMP_KERNELS = "--iree-hal-dump-executable-sources-to="
_BINDING = re.compile(r"binding\.subspan .*dispatch\.tensor<(\w+):")
_ACCESSES = {"readonly", "writeonly", "readwrite"}


def has_jumps(module: ir.Module) -> bool:
    """In the code that IREE's VM runs, and so not in a kernel."""
    hosted = (top for top in module.body.operations if top.operation.name != "stream.executable")
    names = (op_name(op) for top in hosted for op in all_ops(top))
    return any(_LOOP.fullmatch(name) or _BRANCH.fullmatch(name) for name in names)


def kernel_dump(flags: Sequence[str], scratch: str) -> tuple[str, Path]:
    """The flag that makes IREE write out its kernels, and their folder: the user's, if `flags` name one."""
    flag = next(
        (f for f in flags if f.startswith(_DUMP_KERNELS)), f"{_DUMP_KERNELS}{Path(scratch, 'kernels')}"
    )
    return flag, Path(flag.removeprefix(_DUMP_KERNELS))


def mixes_up_constants(kernels: Path) -> bool:
    """Where a kernel without inputs computes several constants at load time, IREE stores the first for all."""
    texts = (file.read_text(errors="replace") for file in kernels.glob("*_initializer_*.mlir"))
    accesses = list(map(_BINDING.findall, texts))
    if not all(each and set(each) <= _ACCESSES for each in accesses):
        raise TmpatchError(
            "IREE prints its kernels in a form that tmpatch does not know, so they cannot be checked"
        )
    return any(len(each) > 1 and set(each) == {"writeonly"} for each in accesses)


def op_name(op: ir.Operation) -> str:
    if op.name == "torch.operator":
        return str(op.attributes["name"].value)
    return op.name
