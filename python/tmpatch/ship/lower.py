"""From a model to the IR that a back end wants, in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tmpatch.backends.iree.params import DEFAULT_SCOPE, DEFAULT_THRESHOLD, plan_externalizing, staged_archive
from tmpatch.diagnose.examine import explain, summarize
from tmpatch.diagnose.findings import CheckResult
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.lower import Destination, Form, StageFailure, write_lowered
from tmpatch.driver.options import LOWERING, STOPS, Options, gather
from tmpatch.driver.rewrite import import_source
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath, atomic_path, atomic_write, is_stream
from tmpatch.importer import Source, protect_model


class _NothingToWrite(Exception):
    pass


def lower(
    model: Source,
    output: StrPath,
    *,
    bytecode: bool | None = None,
    entry: str | None = None,
    locations: bool = False,
    portable: bool | str = False,
    externalize_params: bool = False,
    params_scope: str = DEFAULT_SCOPE,
    num_elements_threshold: int = DEFAULT_THRESHOLD,
    save_params: bool = True,
    save_params_to: StrPath | None = None,
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> CheckResult:
    """Write the lowered model to `output`. If the result is not `ok`, nothing is written.

    IREE's IR is the patched one. By default a name that ends in `.mlirbc` gets bytecode.
    `entry` names the function, and `locations` keeps the names of inputs and nodes in text.
    `portable` asks for StableHLO's portable artifact, and may be its version.
    `externalize_params` moves the weights to an archive for IREE; the four after it are `iree-import-onnx`'s.
    The other keywords are fields of `Options`.
    """
    chosen = replace(gather(options, keywords, LOWERING), stock=False)
    asked = choose_goal(chosen, STOPS)
    goal = asked if asked.passes_torch else replace(asked, stop="patched")
    plan = plan_externalizing(
        externalize_params, output, save_params_to, params_scope, num_elements_threshold, save_params
    )
    if plan and not goal.stop and goal.backend.name != "linalg":
        raise TmpatchError(f"--externalize-params is for IREE, and cannot go with --to {goal.name}")
    as_bytecode = os.fspath(output).lower().endswith(".mlirbc") if bytecode is None else bytecode
    if portable and (goal.stop or goal.backend.is_partial):
        raise TmpatchError("a portable artifact holds only StableHLO, so it needs --to stablehlo")
    form = Form(as_bytecode, entry, locations, "" if portable is True else portable or None)

    def work(destination: Destination, say: Progress) -> CheckResult:
        protect_model(model, [output, plan.path if plan and plan.save else None], chosen.data_dir)
        say("importing")
        imported = import_source(model, chosen)
        summary = summarize(label(model), imported, goal)
        if not summary.ok:
            return explain(label(model), imported, goal, chosen.timeout, say)
        try:
            violations = write_lowered(imported.module, goal, destination, form, chosen.timeout, say)
        except StageFailure as failure:
            return explain(label(model), imported, goal, chosen.timeout, say, failure)
        return summarize(label(model), imported, goal, violations) if violations else summary

    with contextlib.suppress(_NothingToWrite), _scratch_for(output) as path, staged_archive(plan) as archive:
        destination = Destination(path, os.fspath(output), plan, archive)
        result = supervised(lambda say: work(destination, say), f"lowering {label(model)}", progress)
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
