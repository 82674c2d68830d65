"""One model through stock or tmpatch: compiled once, and run at each of its sizes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from torch_mlir import ir

import tmpatch
from e2e.published.catalog import Model
from tmpatch.backends.mlir.jit import Program
from tmpatch.backends.mlir.pipeline import entry_function, hand_over, stock_import
from tmpatch.diagnose.precision import scales
from tmpatch.diagnose.segments import cut_at, exposing, given_name
from tmpatch.driver.goal import choose_goal
from tmpatch.processes.isolate import Note, isolated
from tmpatch.testing.compare import DEFAULT_TOLERANCE, Comparison, compare
from tmpatch.testing.oracles import onnxruntime_outputs

Route = Literal["iree", "iree-alone", "jit"]
"""What runs the linalg of the installed torch-mlir, or IREE with no help from that."""

_SECONDS_A_STAGE = 1800


@dataclass(frozen=True)
class Verdict:
    fault: str = ""
    """Empty if every output of every run is right."""
    error: float | None = None
    """The largest absolute one, if the model ran."""
    scale: float | None = None
    """The largest magnitude in the expected output that has that error."""


def try_model(model: Model, path: Path, backend: Route, say: Callable[[str], None], stock: bool) -> Verdict:
    """In a child process, so that a crash or a hang is a verdict too."""
    start = time.monotonic()
    ending = isolated(
        lambda note: _attempt(model, path, backend, note, stock),
        timeout=_SECONDS_A_STAGE,
        on_note=lambda stage: say(f"{time.monotonic() - start:5.0f} s  {stage}"),
    )
    how = "failed" if ending.how == "raised" else ending.how
    return ending.value or Verdict(f"{how} at {ending.notes[-1]}: {ending.detail}")


def _attempt(model: Model, path: Path, backend: Route, note: Note, stock: bool) -> Verdict:
    module = _lowered(path, backend, note, stock)
    proto = onnx.load(path)
    cuts = model.cuts(proto)
    if cuts:
        proto = exposing(proto, cuts)
        module = _lowered(proto, backend, note, stock)
    note("compile")
    call = _compiled(module, backend)
    faults, errors = [], [(0.0, 0.0)]
    for sizes in model.sizes:
        stage = f"run {'x'.join(map(str, sizes.values()))}"
        note(stage)
        feeds = model.feeds(proto, sizes)
        outputs = call(list(feeds.values()))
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


def _lowered(source: Path | onnx.ModelProto, backend: Route, note: Note, stock: bool) -> ir.Module:
    note("import")
    if stock:
        module = stock_import(onnx.load(source) if isinstance(source, Path) else source)
    else:
        module = hand_over(tmpatch.import_onnx(source))
    if backend != "iree-alone":
        choose_goal(tmpatch.Options(full_pipeline=True)).reach(module, note)
    return module


def _compiled(module: ir.Module, backend: Route) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    if backend != "jit":
        return choose_goal(tmpatch.Options(to="iree")).backend.build(module)([])
    entry_function(module).attributes["sym_name"] = ir.StringAttr.get("model", module.context)
    program = Program(module, large=True)
    return lambda inputs: program.call("model", inputs)
