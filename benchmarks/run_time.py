"""How fast the code that rules emit runs under IREE."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tmpatch
from benchmarks import models, networks
from benchmarks.measure import Figure, paired, seconds
from benchmarks.single_ops import HEAVY, REWRITTEN, Make
from tmpatch.backends.iree.compiler import compile_to_bytes
from tmpatch.backends.mlir.pipeline import entry_function, stock_import
from tmpatch.testing.compare import Tolerance, first_mismatch
from tmpatch.testing.inputs import runtime_inputs, seeded_inputs
from tmpatch.testing.trial import STOCK, Case, run_trial

Feeds = Mapping[str, np.ndarray]
Run = Callable[[], object]

# The load on a shared machine drifts within a second, so many short turns pair better than a few long ones.
_SAMPLE_SECONDS = 0.05
_TURNS_A_PAIR = 3

_BATCH_NORM: dict[str, Make] = {
    "Training BatchNormalization, 32x64x56x56": partial(models.batch_norms, 1, (32, 64, 56, 56))
}
_TRAINING: dict[str, Make] = {"ResNet-18, training, batch 8": partial(models.resnet, 18, 8, True)}
_INFERENCE: dict[str, Make] = {"ResNet-50, batch 1": partial(models.resnet, 50, 1)}
MODELS = networks.MAIN | networks.OTHERS | _BATCH_NORM | HEAVY | _TRAINING | _INFERENCE | REWRITTEN


def inputs_for(model: onnx.ModelProto) -> Feeds:
    """A dynamic dim of these models is a letter and its size."""
    names = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
    return seeded_inputs(model, dims={name: int(name[1:]) for name in names if name[1:].isdecimal()})


def load(path: Path) -> tuple[onnx.ModelProto, Feeds]:
    """Inputs are in the .npz of the same name, if there is one."""
    model, inputs = onnx.load(path), path.with_suffix(".npz")
    return model, dict(np.load(inputs)) if inputs.exists() else seeded_inputs(model)


def onnxruntime_session(model: onnx.ModelProto, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or os.cpu_count(), 3
    # Or its idle threads would take the cores from the other side's next turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Or its integer products saturate on some CPUs.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def under_iree(model: onnx.ModelProto, feeds: Feeds, stock: bool = False, flags: Sequence[str] = ()) -> Run:
    """A time counts only if the first output is right."""
    import iree.runtime as runtime

    module = stock_import(model) if stock else tmpatch.import_onnx(model, target="iree-cpu")
    name, config = entry_function(module).attributes["sym_name"].value, runtime.Config("local-task")
    loaded = runtime.VmModule.copy_buffer(config.vm_instance, compile_to_bytes(module, flags))
    function = runtime.load_vm_module(loaded, config)[name]
    arguments = [runtime.asdevicearray(config.device, feeds[value.name]) for value in runtime_inputs(model)]
    result, expected = function(*arguments), onnxruntime_session(model).run(None, dict(feeds))[0]
    first = result[0] if isinstance(result, tuple | list) else result
    tolerance = Tolerance(1e-3, 0.02 * float(np.abs(expected).max()))
    if mismatch := first_mismatch([first.to_host()], [expected], tolerance):
        raise tmpatch.TmpatchError(f"{'stock' if stock else 'tmpatch'} is wrong under IREE: {mismatch}")
    return lambda: function(*arguments)


def race(name: str, peer: str, ours: Run, theirs: Run, pairs: int) -> Figure:
    def milliseconds(run: Run) -> Callable[[], float]:
        calls = max(1, int(_SAMPLE_SECONDS / min(seconds(run), seconds(run))))
        return lambda: 1000 * statistics.median(seconds(run) for _ in range(calls))

    return paired(name, peer, milliseconds(ours), milliseconds(theirs), _TURNS_A_PAIR * pairs, "ms")


def _beside_stock(name: str, model: onnx.ModelProto, feeds: Feeds, pairs: int) -> Figure:
    theirs = under_iree(model, feeds, stock=True)
    return race(name, "stock under IREE", under_iree(model, feeds), theirs, pairs)


def _each_beside_stock(makers: Mapping[str, Make], folder: Path, pairs: int) -> Iterator[Figure]:
    for name, make in makers.items():
        model = make()
        yield _beside_stock(name, model, inputs_for(model), pairs)


beside_stock = partial(_each_beside_stock, _BATCH_NORM | _TRAINING | _INFERENCE)
rewritten_beside_stock = partial(_each_beside_stock, REWRITTEN)


def beside_onnxruntime(folder: Path, pairs: int) -> Iterator[Figure]:
    for name, make in (_BATCH_NORM | HEAVY | _TRAINING).items():
        model = make()
        feeds = inputs_for(model)
        theirs = partial(onnxruntime_session(model).run, None, dict(feeds))
        yield race(name, "onnxruntime", under_iree(model, feeds), theirs, pairs)


def own_model(path: Path, pairs: int) -> Iterator[Figure]:
    """Nothing, if stock gets the model wrong."""
    model, feeds = load(path)
    if run_trial(Case(path.stem, model, feeds, onnxruntime_session(model).run(None, feeds)), STOCK).ok:
        yield _beside_stock(path.stem, model, feeds, pairs)
