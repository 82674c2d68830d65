"""From a model to a file that IREE's runtime loads."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.backends.iree.compiler import compile_to_file
from tmpatch.backends.iree.describe import describe_entry
from tmpatch.backends.iree.flags import HOST
from tmpatch.backends.iree.metadata import ENTRY, Archive
from tmpatch.backends.iree.params import (
    DEFAULT_SCOPE,
    DEFAULT_THRESHOLD,
    Externalizing,
    externalize,
    plan_externalizing,
    staged_archive,
)
from tmpatch.backends.iree.tools import require_iree
from tmpatch.backends.mlir.pipeline import LoweringError, all_ops, require_none_kept
from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult, Finding
from tmpatch.diagnose.search import seconds_for
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.options import Front
from tmpatch.driver.supervise import Progress, is_mlir, label, supervised
from tmpatch.errors import CompileError, TmpatchError
from tmpatch.files import StrPath, atomic_path, is_stream
from tmpatch.importer import protect_model
from tmpatch.importer.reader import read_model

if TYPE_CHECKING:
    from tmpatch.driver.choices import Names
    from tmpatch.importer import Constants, Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target

# IREE evaluates constants as it compiles, which takes long on large weights however few the nodes are.
_LEAST_SECONDS = 1800.0


@dataclass(frozen=True)
class CompileResult(CheckResult):
    output: str = ""
    params: str | None = None
    """The archive of weights, if there is one."""
    function: str = ENTRY
    flags: tuple[str, ...] = ()
    """All that `iree-compile` was given."""


def compile(
    model: Source,
    output: StrPath,
    *,
    cpu: str = HOST,
    flags: str | Sequence[str] = (),
    externalize_params: bool = False,
    params_scope: str = DEFAULT_SCOPE,
    num_elements_threshold: int = DEFAULT_THRESHOLD,
    save_params: bool = True,
    save_params_to: StrPath | None = None,
    to: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    constants: Constants | None = None,
    independent_dims: bool = False,
    guards: bool = True,
    data_dir: StrPath | None = None,
    strict: bool = False,
    rules: Sequence[Plugin] = (),
    timeout: float | None = None,
    progress: Progress | None = None,
) -> CompileResult:
    """Write a .vmfb for `cpu`, whose function `main` takes the model's inputs in their order.

    `flags` go on to `iree-compile`, and `to` may be a target that derives from `iree`.
    If the model does not compile, nothing is written, and a `CompileError` names the nodes.
    """
    require_iree("compiler")
    goal = choose_goal(to, rules, backend="iree")
    if is_stream(output):
        raise TmpatchError(f"a compiled model goes to a file, not to {os.fspath(output)}")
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
    plan = plan_externalizing(
        externalize_params, output, save_params_to, params_scope, num_elements_threshold, save_params
    )
    given = shlex.split(flags) if isinstance(flags, str) else list(flags)
    job = _Job(model, os.fspath(output), front, goal, plan, cpu, given, timeout)
    with atomic_path(output) as scratch, staged_archive(plan) as archive:
        result = supervised(lambda say: job.run(scratch, archive, say), f"compiling {label(model)}", progress)
        if not result.ok:
            raise CompileError(result)
    return result


@dataclass
class _Job:
    model: Source
    output: str
    front: Front
    goal: Goal
    plan: Externalizing | None
    cpu: str
    flags: list[str]
    timeout: float | None

    def run(self, scratch: str, archive: str | None, say: Progress) -> CompileResult:
        params = self.plan.path if self.plan and archive else None
        protect_model(self.model, [self.output, params], self.front.data_dir)
        used: list[str] = []

        def emit(module: ir.Module) -> None:
            used.extend(self._compile(module, scratch, archive, say))

        try:
            checked = examine(
                self.model, self.front, replace(self.goal, stop="patched"), self.timeout, say, emit
            )
        except LoweringError as error:
            checked = self._explain(error, say)
        checked = replace(checked, to=self.goal.name)
        return CompileResult(**vars(checked), output=self.output, params=params, flags=tuple(used))

    def _compile(
        self, module: ir.Module, scratch: str, archive: str | None, say: Progress
    ) -> tuple[str, ...]:
        require_none_kept(module, self.goal.route)
        recorded = None
        if self.plan:
            say("writing the weights")
            externalize(module, self.plan, archive)
            folder = os.path.dirname(os.path.abspath(self.output))
            recorded = Archive(self.plan.scope, os.path.relpath(self.plan.path, folder))
        front, model = self.front, None
        if not is_mlir(self.model):
            model = read_model(self.model, front.dims, front.input_shapes, front.constants, front.data_dir)
        describe_entry(module, model, recorded)
        timeout = self.timeout or max(_LEAST_SECONDS, seconds_for(len(all_ops(module)), None, self.goal))
        return compile_to_file(module, scratch, self.flags, cpu=self.cpu, timeout=timeout, progress=say)

    def _explain(self, error: LoweringError, say: Progress) -> CheckResult:
        """Search for the nodes as `check` does. That finds none if the fault needs the user's flags."""
        checked = examine(self.model, self.front, self.goal, self.timeout, say)
        if not checked.ok:
            return checked
        advice = (
            "It compiles for this CPU with no further flags and its weights inside, so look at those options."
        )
        finding = Finding("failure", self.goal.stage, "", "", 0, 0, (), (), str(error), advice)
        return replace(checked, ok=False, findings=(finding,))
