"""From a model to a file that IREE's runtime loads."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tmpatch.backends.iree.flags import HOST
from tmpatch.backends.iree.metadata import ENTRY
from tmpatch.backends.iree.params import DEFAULT_SCOPE, DEFAULT_THRESHOLD, plan_externalizing, staged_archive
from tmpatch.backends.iree.tools import require_iree
from tmpatch.diagnose.examine import examine, summarize
from tmpatch.diagnose.findings import CheckResult, Finding
from tmpatch.driver.compile import for_compiling, write_compiled
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.lower import Destination
from tmpatch.driver.options import LOWERING, Options, gather
from tmpatch.driver.rewrite import import_source
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import CompileError, TmpatchError
from tmpatch.files import StrPath, atomic_path, is_stream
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
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> CompileResult:
    """Write a .vmfb for `cpu`, whose function `main` takes the model's inputs in their order.

    `flags` go on to `iree-compile`. The other keywords are fields of `Options`, where `to` is `iree-cpu` by default.
    If the model does not compile, nothing is written, and a `CompileError` names the nodes.
    """
    given = shlex.split(flags) if isinstance(flags, str) else list(flags)
    chosen = for_compiling(replace(gather(options, keywords, LOWERING), stock=False), cpu, given)
    goal = choose_goal(chosen)
    require_iree("compiler")
    if is_stream(output):
        raise TmpatchError(f"a compiled model goes to a file, not to {os.fspath(output)}")
    plan = plan_externalizing(
        externalize_params, output, save_params_to, params_scope, num_elements_threshold, save_params
    )
    params = plan.path if plan and plan.save else None

    def work(destination: Destination, say: Progress) -> tuple[CheckResult, tuple[str, ...]]:
        protect_model(model, [output, params], chosen.data_dir)
        say("importing")
        imported = import_source(model, chosen)
        summary = summarize(label(model), imported, goal)
        if not summary.ok:
            return summary, ()
        try:
            return summary, write_compiled(
                imported, goal, destination, cpu=cpu, flags=given, timeout=chosen.timeout, progress=say
            )
        except LoweringError as error:
            return _explain(model, chosen, goal, error, say), ()

    with atomic_path(output) as scratch, staged_archive(plan) as archive:
        destination = Destination(scratch, os.fspath(output), plan, archive)
        checked, used = supervised(lambda say: work(destination, say), f"compiling {label(model)}", progress)
        result = CompileResult(**vars(checked), output=destination.name, params=params, flags=used)
        if not result.ok:
            raise CompileError(result)
    return result


def _explain(model: Source, options: Options, goal: Goal, error: LoweringError, say: Progress) -> CheckResult:
    """Search for the nodes as `check` does. That finds none if the fault needs the user's flags."""
    checked = examine(model, options, goal, say)
    if not checked.ok:
        return checked
    advice = (
        "It compiles for this CPU with no further flags and its weights inside, so look at those options."
    )
    finding = Finding("failure", goal.stage, "", "", 0, 0, (), (), str(error), advice)
    return replace(checked, ok=False, findings=(finding,))
