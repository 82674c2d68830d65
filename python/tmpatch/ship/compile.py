"""From a model to a file that IREE's runtime loads."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tmpatch.backends.iree.cpus import describe_cpu
from tmpatch.backends.iree.flags import HOST, leaves_the_cpu
from tmpatch.backends.iree.metadata import ENTRY
from tmpatch.backends.iree.model import CompiledModel
from tmpatch.backends.iree.params import (
    DEFAULT_SCOPE,
    DEFAULT_THRESHOLD,
    Externalizing,
    plan_externalizing,
    staged_archive,
)
from tmpatch.backends.iree.tools import require_tested_compiler
from tmpatch.diagnose.build_check import BuildCheck, Checked
from tmpatch.diagnose.examine import examine, summarize
from tmpatch.diagnose.findings import CheckResult, Finding
from tmpatch.diagnose.subject import Inputs
from tmpatch.driver.compile import for_compiling, write_compiled
from tmpatch.driver.fallbacks import fallbacks
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.lower import Destination
from tmpatch.driver.options import LOWERING, Options, gather
from tmpatch.driver.rewrite import import_source
from tmpatch.driver.supervise import Progress, label, supervised, supervised_meanwhile
from tmpatch.errors import CompileError, TmpatchError
from tmpatch.files import StrPath, atomic_path, is_stream, scratch_folder
from tmpatch.importer import Source, protect_model
from tmpatch.targets.backend import LoweringError


@dataclass(frozen=True)
class CompileResult(CheckResult):
    output: str = ""
    params: str | None = None
    """The archive of weights, if there is one."""
    function: str = ENTRY
    flags: tuple[str, ...] = ()
    """All that `iree-compile` was given."""
    unchecked: tuple[str, ...] = ()
    """What the check of the file left out, and why. Empty if it loaded, and gave the oracle's numbers."""
    fallback: str = ""
    """How it was built and why, if the first build went wrong."""


def compile(
    model: Source,
    output: StrPath,
    *,
    cpu: str = HOST,
    flags: str | Sequence[str] = (),
    verify: bool = True,
    inputs: Inputs = None,
    externalize_params: bool = False,
    params_scope: str = DEFAULT_SCOPE,
    num_elements_threshold: int = DEFAULT_THRESHOLD,
    save_params: bool = True,
    save_params_to: StrPath | None = None,
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> CompileResult:
    """Write a .vmfb for `cpu`, whose function `main` takes the model's inputs in their order.

    `flags` go on to `iree-compile`. The other keywords are fields of `Options`, where `to` is `iree-cpu` by default.
    With `verify`, the file is run on the `inputs` or on made-up ones, and compared with onnxruntime.
    If the model does not compile, or goes wrong however it is built, nothing is written, and a `CompileError`
    names the nodes.
    """
    given = shlex.split(flags) if isinstance(flags, str) else list(flags)
    chosen = for_compiling(replace(gather(options, keywords, LOWERING), stock=False), cpu, given)
    goal = choose_goal(chosen)
    require_tested_compiler()
    if inputs is not None and not verify:
        raise TmpatchError("--inputs are for the check, which --no-verify skips")
    if is_stream(output):
        raise TmpatchError(f"a compiled model goes to a file, not to {os.fspath(output)}")
    plan = plan_externalizing(
        externalize_params, output, save_params_to, params_scope, num_elements_threshold, save_params
    )
    params = plan.path if plan and plan.save else None

    unrunnable = "all of it, as was asked" if not verify else _why_unrunnable(cpu, given, plan)

    def build(options: Options, destination: Destination, say: Progress) -> _Build:
        protect_model(model, [output, params], chosen.data_dir)
        say("importing")
        imported, goal = import_source(model, options), choose_goal(options)
        summary = summarize(label(model), imported, goal)
        if not summary.ok:
            return _Build(summary)
        try:
            used = write_compiled(
                imported, goal, destination, cpu=cpu, flags=given, timeout=chosen.timeout, progress=say
            )
        except LoweringError as error:
            return _Build(summary, error=error)
        return _Build(summary, used)

    def work(destination: Destination, say: Progress) -> CompileResult:
        tempfile.tempdir = folder  # This is a child process, which cannot clean up if it is killed.

        def checked(built: _Build) -> _Build:
            if built.error or not built.summary.ok:
                return built
            if check is None:
                return replace(built, checked=Checked(unchecked=(unrunnable,)))
            return replace(
                built, checked=check.check(partial(CompiledModel, scratch, 1, destination.archive))
            )

        with supervised_meanwhile(partial(build, chosen, destination), doing, say) as finish:
            check = None if unrunnable else BuildCheck(model, chosen, inputs, say)
            first = checked(finish())
        if first.is_good or not first.summary.ok:
            return first.result()
        for target, how in fallbacks(goal.target, first.nodes_at_fault):
            say(f"building again, with {how}")
            options = replace(chosen, to=target, target=None)
            if (again := checked(supervised(partial(build, options, destination), doing, say))).is_good:
                return again.result(
                    f"it is built with {how}, and may be slower, since otherwise {first.fault}"
                )
        return CompileResult(**vars(_explain(model, chosen, goal, first, say)))

    doing = f"compiling {label(model)}"
    with (
        atomic_path(output) as scratch,
        staged_archive(plan) as archive,
        scratch_folder(scratch, archive) as folder,
    ):
        destination = Destination(scratch, os.fspath(output), plan, archive)
        result = supervised(partial(work, destination), doing, progress)
        result = replace(result, output=destination.name, params=params)
        if not result.ok:
            raise CompileError(result)
    return result


@dataclass(frozen=True)
class _Build:
    summary: CheckResult
    flags: tuple[str, ...] = ()
    error: LoweringError | None = None
    checked: Checked = field(default_factory=Checked)

    @property
    def fault(self) -> str:
        return str(self.error or self.checked.fault)

    @property
    def is_good(self) -> bool:
        return self.summary.ok and not self.fault

    @property
    def nodes_at_fault(self) -> list[str]:
        if self.error:
            return list(dict.fromkeys(place for each in self.error.complaints for place in each.places[:1]))
        return [self.checked.node.name] if self.checked.node else []

    def result(self, fallback: str = "") -> CompileResult:
        return CompileResult(
            **vars(self.summary), flags=self.flags, unchecked=self.checked.unchecked, fallback=fallback
        )


def _why_unrunnable(cpu: str, flags: Sequence[str], plan: Externalizing | None) -> str:
    if plan and not plan.save:
        return "all of it, since its weights were not saved"
    if flag := leaves_the_cpu(flags):
        return f"all of it, since {flag} makes a file that Session may not run"
    if cpu != HOST or flags:
        theirs, ours = describe_cpu(cpu, tuple(flags)), describe_cpu()
        if theirs.triple != ours.triple or not set(theirs.features) <= set(ours.features):
            return "all of it, since this machine cannot run code for that CPU"
    return ""


def _explain(model: Source, options: Options, goal: Goal, failed: _Build, say: Progress) -> CheckResult:
    """A search as `check` makes it finds no node if the fault needs the user's flags."""
    if failed.error is None:
        node = failed.checked.node
        names = (node.name,) if node else ()
        op, domain = (node.op_type, node.domain) if node else ("", "")
        opset = next((use.opset for use in failed.summary.ops if (use.op, use.domain) == (op, domain)), 0)
        advice = (
            "Give --inputs if made-up ones do not suit the model. `tmpatch reduce` makes a case to report."
        )
        finding = Finding("wrong", "run", op, domain, opset, len(names), names, (), failed.fault, advice)
        return replace(failed.summary, ok=False, findings=(finding,))
    checked = examine(model, options, goal, say)
    if not checked.ok:
        return checked
    advice = (
        "It compiles for this CPU with no further flags and its weights inside, so look at those options."
    )
    finding = Finding("failure", goal.stage, "", "", 0, 0, (), (), failed.fault, advice)
    return replace(checked, ok=False, findings=(finding,))
