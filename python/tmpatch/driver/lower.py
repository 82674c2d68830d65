"""From a model to the IR that a back end wants, in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.backends.iree.params import (
    DEFAULT_SCOPE,
    DEFAULT_THRESHOLD,
    externalize,
    plan_externalizing,
    staged_archive,
)
from tmpatch.backends.mlir.pipeline import write_module
from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Front
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath, atomic_path, atomic_write, is_stream
from tmpatch.importer import protect_model

if TYPE_CHECKING:
    from tmpatch.driver.choices import Names
    from tmpatch.importer import Constants, Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target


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
    constants: Constants | None = None,
    independent_dims: bool = False,
    guards: bool = True,
    data_dir: StrPath | None = None,
    strict: bool = False,
    externalize_params: bool = False,
    params_scope: str = DEFAULT_SCOPE,
    num_elements_threshold: int = DEFAULT_THRESHOLD,
    save_params: bool = True,
    save_params_to: StrPath | None = None,
) -> CheckResult:
    """Write the lowered model to `output`. If the result is not `ok`, nothing is written.

    `to` is a target; or `patched`, which stops before stock's passes, or `torch`, and then `target` may say
    whom the rules serve. IREE's IR is the patched one. By default a name that ends in `.mlirbc` gets bytecode.
    `externalize_params` moves the weights to an archive for IREE; the arguments after it are `iree-import-onnx`'s.
    """
    asked = choose_goal(to, rules, target=target, stops=["patched", "torch"]).shortened(not full_pipeline)
    goal = replace(asked, stop="patched") if asked.uses_iree else asked
    plan = plan_externalizing(
        externalize_params, output, save_params_to, params_scope, num_elements_threshold, save_params
    )
    if plan and not goal.stop and goal.route.dialect != "linalg":
        raise TmpatchError(f"--externalize-params is for IREE, and cannot go with --to {goal.name}")
    as_bytecode = os.fspath(output).lower().endswith(".mlirbc") if bytecode is None else bytecode
    front = Front(
        False,
        rules,
        dims,
        input_shapes,
        goal.target,
        keep,
        expand,
        constants=constants,
        independent_dims=independent_dims,
        guards=guards,
        data_dir=data_dir,
        strict=strict,
    )

    def lower_into(path: str, archive: str | None) -> CheckResult:
        def emit(module: ir.Module) -> None:
            if plan:
                externalize(module, plan, archive)
            _write(module, path, as_bytecode, os.fspath(output))

        def work(say: Progress) -> CheckResult:
            protect_model(model, [output, plan.path if plan and archive else None], data_dir)
            return examine(model, front, goal, timeout, say, emit)

        return supervised(work, f"lowering {label(model)}", progress)

    with contextlib.suppress(_NothingToWrite), _scratch_for(output) as path, staged_archive(plan) as archive:
        result = lower_into(path, archive)
        if not result.ok:
            raise _NothingToWrite
    return replace(result, to=asked.name)


@contextlib.contextmanager
def _scratch_for(output: StrPath) -> Iterator[str]:
    """A file for a child to write, which becomes the output if the block succeeds. A stream cannot be taken back."""
    if not is_stream(output):
        with atomic_path(output) as path:
            yield path
        return
    with atomic_write(output) as stream, tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "output")
        yield path
        with open(path, "rb") as written:
            shutil.copyfileobj(written, stream)


def _write(module: ir.Module, path: str, bytecode: bool, name: str) -> None:
    try:
        with open(path, "wb") as file:
            write_module(module, file, bytecode)
    except OSError as error:
        raise TmpatchError(f"cannot write {name}: {error.strerror}") from None
