"""One model through stock or tmpatch: compiled once, and run at each of its sizes."""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import tmpatch
from e2e.published.catalog import Feeds, Model
from tmpatch.backends.mlir.pipeline import stock_import
from tmpatch.diagnose.precision import scales
from tmpatch.diagnose.segments import cut_at, exposing, given_name
from tmpatch.driver.goal import choose_goal
from tmpatch.processes.isolate import Note, isolated
from tmpatch.testing.compare import DEFAULT_TOLERANCE, Comparison, compare
from tmpatch.testing.oracles import onnxruntime_outputs

Call = Callable[[Feeds], list[np.ndarray]]

_SECONDS_A_STAGE = 1800


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    """Empty if every output of every run is right."""
    error: float | None = None
    """The largest absolute one, if the model ran."""
    scale: float | None = None
    """The largest magnitude in the expected output that has that error."""


def try_model(model: Model, path: Path, to: str | None, say: Callable[[str], None]) -> Verdict:
    """Through `compile` for the target `to`, or with none through stock. A crash or a hang is a verdict too."""
    start = time.monotonic()
    ending = isolated(
        lambda note: _attempt(model, path, to, note),
        timeout=_SECONDS_A_STAGE,
        on_note=lambda stage: say(f"{time.monotonic() - start:5.0f} s  {stage}"),
    )
    how = "failed" if ending.how == "raised" else ending.how
    return ending.value or Verdict(f"{how} at {ending.notes[-1]}: {ending.detail}")


def _attempt(model: Model, path: Path, to: str | None, note: Note) -> Verdict:
    call = _shipped(path, to, note, verify=True) if to else _by_stock(onnx.load(path), note)
    proto = onnx.load(path)
    if cuts := model.cuts(proto):
        proto = exposing(proto, cuts)
        call = _shipped(proto, to, note, verify=False) if to else _by_stock(proto, note)
    faults, errors = [], [(0.0, 0.0)]
    for sizes in model.sizes:
        stage = f"run {'x'.join(map(str, sizes.values()))}"
        note(stage)
        feeds = model.feeds(proto, sizes)
        outputs = call(feeds)
        given = {value.name: got for value, got in zip(proto.graph.output, outputs) if value.name in cuts}
        at_cuts = {given_name(name): array for name, array in given.items()}
        expected = onnxruntime_outputs(cut_at(proto, given), feeds | at_cuts)
        for value, got, wanted in zip(proto.graph.output, outputs, expected, strict=True):
            comparison = _compared(got, wanted)
            if comparison.mismatch:
                faults.append(f"wrong at {stage}: {value.name}: {comparison.mismatch}")
            if comparison.max_abs_error is not None and value.name not in cuts:
                errors.append((comparison.max_abs_error, float(np.abs(wanted).max(initial=0))))
    return Verdict("".join(faults[:1]), *max(errors))


def _compared(got: np.ndarray, wanted: np.ndarray) -> Comparison:
    slack = DEFAULT_TOLERANCE.rtol * scales(wanted) if wanted.dtype.kind == "f" else None
    return compare(got, wanted, slack=slack)


def _shipped(source: Path | onnx.ModelProto, to: str, note: Note, verify: bool) -> Call:
    stages = [""]

    def progress(line: str) -> None:
        if (stage := line.partition(":")[0]) != stages[-1]:
            stages.append(stage)
            note(stage)

    with tempfile.TemporaryDirectory() as folder:
        result = tmpatch.compile(source, Path(folder, "model.vmfb"), to=to, verify=verify, progress=progress)
        for line in (
            result.fallback,
            *(f"not checked: {each}" for each in result.unchecked if verify),
            "load",
        ):
            if line:
                note(line)
        return functools.partial(tmpatch.Session(Path(result.output).read_bytes()).run, None)


def _by_stock(model: onnx.ModelProto, note: Note) -> Call:
    note("import")
    module = stock_import(model)
    choose_goal(tmpatch.Options(full_pipeline=True)).reach(module, note)
    note("compile")
    call = choose_goal(tmpatch.Options(to="iree")).backend.build(module)([])
    return lambda feeds: call(list(feeds.values()))
