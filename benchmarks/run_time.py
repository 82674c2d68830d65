"""How fast the code that rules emit runs under IREE."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tmpatch
from benchmarks import models
from benchmarks.measure import Figure, paired, seconds
from tmpatch.pipeline import entry_function, stock_import
from tmpatch.run.compare import Tolerance, first_mismatch
from tmpatch.run.front import STOCK
from tmpatch.run.inputs import runtime_inputs, seeded_inputs
from tmpatch.run.iree import compile_iree
from tmpatch.run.trial import Case, run_trial

Feeds = Mapping[str, np.ndarray]
_SAMPLE_SECONDS = 0.3


def _milliseconds(run: Callable[[], object]) -> Callable[[], float]:
    calls = max(1, int(_SAMPLE_SECONDS / min(seconds(run), seconds(run))))
    return lambda: 1000 * sum(seconds(run) for _ in range(calls)) / calls


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = os.cpu_count(), 3
    # Or its idle threads would take the cores from the other side's next turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _under_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> Callable[[], float]:
    session = _session(model)
    return _milliseconds(lambda: session.run(None, dict(feeds)))


def _under_iree(model: onnx.ModelProto, feeds: Feeds, stock: bool = False) -> Callable[[], float]:
    """A time counts only if the first output is right."""
    import iree.runtime as runtime

    module = stock_import(model) if stock else tmpatch.import_onnx(model)
    name, config = entry_function(module).attributes["sym_name"].value, runtime.Config("local-task")
    loaded = runtime.VmModule.copy_buffer(config.vm_instance, compile_iree(module))
    function = runtime.load_vm_module(loaded, config)[name]
    arguments = [runtime.asdevicearray(config.device, feeds[value.name]) for value in runtime_inputs(model)]
    result, expected = function(*arguments), _session(model).run(None, dict(feeds))[0]
    first = result[0] if isinstance(result, tuple | list) else result
    tolerance = Tolerance(1e-3, 0.02 * float(np.abs(expected).max()))
    if mismatch := first_mismatch([first.to_host()], [expected], tolerance):
        raise tmpatch.TmpatchError(f"wrong under IREE: {mismatch}")
    return _milliseconds(lambda: function(*arguments))


def _beside_stock(name: str, model: onnx.ModelProto, feeds: Feeds, pairs: int) -> Figure:
    theirs = _under_iree(model, feeds, stock=True)
    return paired(name, "stock under IREE", _under_iree(model, feeds), theirs, pairs, "ms")


def _batch_norm() -> tuple[str, onnx.ModelProto]:
    return "Training BatchNormalization, 32x64x56x56", models.batch_norms(1, (32, 64, 56, 56))


def beside_stock(folder: Path, pairs: int) -> Iterator[Figure]:
    networks = {
        "ResNet-18, training, batch 8": models.resnet(18, 8, True),
        "ResNet-50, batch 1": models.resnet(50, 1),
    }
    for name, model in [_batch_norm(), *networks.items()]:
        yield _beside_stock(name, model, seeded_inputs(model), pairs)


def beside_onnxruntime(folder: Path, pairs: int) -> Iterator[Figure]:
    network = "ResNet-18, training, batch 8", models.resnet(18, 8, True)
    for name, model in [_batch_norm(), *models.heavy_ops().items(), network]:
        feeds = seeded_inputs(model)
        yield paired(
            name, "onnxruntime", _under_iree(model, feeds), _under_onnxruntime(model, feeds), pairs, "ms"
        )


def own_model(path: Path, pairs: int) -> Iterator[Figure]:
    """Nothing, if stock gets the model wrong. Inputs are in the .npz of the same name, if there is one."""
    model, inputs = onnx.load(path), path.with_suffix(".npz")
    feeds = dict(np.load(inputs)) if inputs.exists() else seeded_inputs(model)
    if run_trial(Case(path.stem, model, feeds, _session(model).run(None, feeds)), STOCK).ok:
        yield _beside_stock(path.stem, model, feeds, pairs)
