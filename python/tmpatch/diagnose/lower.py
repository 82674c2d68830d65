"""From a model to the IR that a back end wants, in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING

from torch_mlir import ir

from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult
from tmpatch.diagnose.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath, atomic_write, is_stream
from tmpatch.pipeline import write_module
from tmpatch.run.front import Front
from tmpatch.run.goal import choose_goal

if TYPE_CHECKING:
    from tmpatch.importer import Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.rewrite.target import Target
    from tmpatch.run.choices import Names


class _NothingToWrite(Exception):
    pass


def lower(
    model: Source,
    output: StrPath,
    *,
    to: str | Target | None = None,
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    bytecode: bool | None = None,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    rules: Sequence[Plugin] = (),
    timeout: float | None = None,
    progress: Progress | None = None,
    full_pipeline: bool = False,
) -> CheckResult:
    """Write the lowered model to `output`. If the result is not `ok`, nothing is written.

    `to` is a target; or `patched`, which stops before stock's passes, or `torch`, and then `target` may say
    whom the rules serve. IREE's IR is the patched one. By default a name that ends in `.mlirbc` gets bytecode.
    """
    asked = choose_goal(to, rules, target=target, stops=["patched", "torch"]).shortened(not full_pipeline)
    goal = replace(asked, stop="patched") if asked.uses_iree else asked
    with contextlib.suppress(OSError):
        if isinstance(model, str | os.PathLike) and not is_stream(output) and os.path.samefile(model, output):
            raise TmpatchError(f"the output {os.fspath(output)} is the input")
    as_bytecode = os.fspath(output).lower().endswith(".mlirbc") if bytecode is None else bytecode
    front = Front(False, rules, dims, input_shapes, goal.target, keep, expand)

    def lower_into(file: IO[bytes]) -> CheckResult:
        def emit(module: ir.Module) -> None:
            _write(module, file, as_bytecode, os.fspath(output))

        return supervised(
            lambda say: examine(model, front, goal, timeout, say, emit), f"lowering {label(model)}", progress
        )

    # The children write through the inherited descriptor, except to a stream, which cannot be taken back.
    with contextlib.suppress(_NothingToWrite), atomic_write(output) as file:
        if is_stream(output):
            with tempfile.TemporaryFile() as spool:
                result = lower_into(spool)
                spool.seek(0)
                shutil.copyfileobj(spool, file)
        else:
            result = lower_into(file)
        if not result.ok:
            raise _NothingToWrite
    return replace(result, to=asked.name)


def _write(module: ir.Module, file: IO[bytes], bytecode: bool, name: str) -> None:
    try:
        write_module(module, file, bytecode)
        file.flush()
    except OSError as error:
        raise TmpatchError(f"cannot write {name}: {error.strerror}") from None
