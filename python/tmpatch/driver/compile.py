"""From patched IR to a file that IREE's runtime loads."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from tmpatch.backends.iree.backend import IreeBackend
from tmpatch.backends.iree.compiler import compile_to_file
from tmpatch.backends.iree.cpus import describe_build, describe_cpu
from tmpatch.backends.iree.describe import describe_entry
from tmpatch.backends.iree.flags import HOST
from tmpatch.backends.iree.metadata import Archive
from tmpatch.backends.iree.params import externalize
from tmpatch.backends.mlir.pipeline import all_ops, require_none_kept
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.lower import Destination
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import Imported
from tmpatch.driver.supervise import Progress
from tmpatch.errors import TmpatchError

_DEFAULT_TARGET = "iree-cpu"
# IREE evaluates constants as it compiles, which takes long on large weights however few the nodes are.
_LEAST_SECONDS = 1800.0


def for_compiling(options: Options, cpu: str = HOST, flags: Sequence[str] = ()) -> Options:
    """With a target whose back end is IREE, and whose kernels suit the CPU."""
    options = replace(options, to=options.to or options.target or _DEFAULT_TARGET)
    goal = choose_goal(options)
    if options.quantized_io:
        raise TmpatchError("a compiled file takes the model's own inputs; quantized_io is for `lower`")
    if not isinstance(goal.backend, IreeBackend):
        raise TmpatchError(
            f"only IREE's targets have a compiled file, and {goal.name} is not one; "
            f"for its IR, use `tmpatch lower --to {goal.name}`"
        )
    if goal.target.options.get("features") == (HOST,) and (cpu != HOST or flags):
        features = describe_cpu(cpu, tuple(flags)).features
        return replace(
            options, to=goal.target.derive(goal.target.name, options={"features": features}), target=None
        )
    return options


def write_compiled(
    imported: Imported,
    goal: Goal,
    destination: Destination,
    *,
    cpu: str,
    flags: Sequence[str],
    timeout: float | None,
    progress: Progress,
) -> tuple[str, ...]:
    """Returns all the flags that `iree-compile` got, or raises `LoweringError`. The module is changed."""
    module, archive = imported.module, None
    require_none_kept(module, goal.backend)
    if plan := destination.plan:
        progress("writing the weights")
        digest = externalize(module, plan, destination.archive)
        folder = os.path.dirname(os.path.abspath(destination.name))
        archive = Archive(plan.scope, os.path.relpath(plan.path, folder), digest)
    describe_entry(module, imported.model, archive, describe_build(cpu, flags))
    flags = (*describe_cpu(cpu, flags).flags, *flags)
    timeout = timeout or max(_LEAST_SECONDS, goal.seconds_for(len(all_ops(module)), None))
    return compile_to_file(module, destination.path, flags, cpu=cpu, timeout=timeout, progress=progress)
