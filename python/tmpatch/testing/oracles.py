"""The two sources of expected values: onnxruntime and ONNX's reference evaluator."""

from __future__ import annotations

import copy
import ctypes
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from tmpatch.errors import TmpatchError
from tmpatch.graph.arrays import numpy_type, type_code
from tmpatch.importer.walk import all_nodes
from tmpatch.private_apis import onnxruntime_session
from tmpatch.testing.unsigned_weights import with_unsigned_weights

_LARGEST_MESSAGE = (1 << 31) - (1 << 20)


class OracleError(TmpatchError):
    """An oracle cannot run the model."""


Runner = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]
"""A loaded model. It raises `OracleError`."""


def onnxruntime_runner(model: onnx.ModelProto) -> Runner:
    """Runs the graph as it is written, with no fusion, on one thread."""
    import onnxruntime

    with _blaming("onnxruntime"):
        session = _session(model)
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
    is_plain = all(each.startswith("tensor(") and each != "tensor(string)" for each in types)

    def run(feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with _blaming("onnxruntime"):
            if not is_plain:
                return list(session.run(None, dict(feeds), quiet))
            values = {name: _to_ort(np.asarray(array)) for name, array in feeds.items()}
            return [_from_ort(value) for value in session.run_with_ort_values(None, values, quiet)]

    return run


def reference_runner(model: onnx.ModelProto) -> Runner:
    from onnx.reference import ReferenceEvaluator

    with _blaming("onnx.reference"), _silence():
        _require_readable_types(model)
        values, nodes = (*model.graph.input, *model.graph.output), all_nodes(model.graph.node)
        if any(v.type.HasField("optional_type") for v in values) or any(
            n.op_type == "Optional" for n in nodes
        ):
            raise TypeError("it holds an optional now as a list and now as its element")
        evaluator = ReferenceEvaluator(model)

    def run(feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with _blaming("onnx.reference"), _silence():
            copies = {name: _copy(value) for name, value in feeds.items()}
            return [_copy(output) for output in evaluator.run(None, copies)]

    return run


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return value if value is None else np.array(value)


def _require_readable_types(model: onnx.ModelProto) -> None:
    """An older evaluator computes with the bits of a type that NumPy lacks, as if they were an integer's."""
    if tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 19):
        return
    graph = model.graph
    codes = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    codes.update(tensor.data_type for tensor in graph.initializer)
    codes.update(attribute.t.data_type for node in graph.node for attribute in node.attribute)
    for dtype in map(numpy_type, codes - {0}):
        if not _is_numpy_type(dtype):
            raise TypeError(f"{dtype} needs onnx 1.19 or newer")


def onnxruntime_outputs(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return onnxruntime_runner(model)(feeds)


def reference_outputs(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return reference_runner(model)(feeds)


@contextmanager
def _silence() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@contextmanager
def _blaming(oracle: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Their exceptions share no narrower base.
        raise OracleError(f"{oracle} cannot run the model: {_brief(error)}") from None


RUNNERS = {"onnxruntime": onnxruntime_runner, "reference": reference_runner}
ORACLES = {"onnxruntime": onnxruntime_outputs, "reference": reference_outputs}


def expected_outputs(
    model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], oracle: str = "auto"
) -> tuple[list[np.ndarray], str]:
    """The outputs, and the oracle that gave them. `auto` is onnxruntime wherever that runs the model."""
    if oracle != "auto":
        return ORACLES[oracle](model, feeds), oracle
    refusals = []
    for name, outputs in ORACLES.items():
        try:
            return outputs(model, feeds), name
        except OracleError as error:
            refusals.append(str(error))
    raise OracleError("; ".join(refusals))


def _session(model: onnx.ModelProto) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Or it goes by bytes 4 to 8, where the producer's name begins.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    model = with_sorted_top_k(with_unsigned_weights(model))
    providers = ["CPUExecutionProvider"]
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) < _LARGEST_MESSAGE:
        return onnxruntime_session()(model.SerializeToString(), options, providers)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location="weights")
        return onnxruntime_session()(path, options, providers)


def with_sorted_top_k(model: onnx.ModelProto) -> onnx.ModelProto:
    """Any order is right for a TopK with `sorted=0`, so the oracle is asked for ours. Without one, it is the model."""

    def unsorted(proto: onnx.ModelProto) -> list[onnx.AttributeProto]:
        nodes = [node for node in all_nodes(proto.graph.node) if node.op_type == "TopK"]
        return [each for node in nodes for each in node.attribute if each.name == "sorted" and not each.i]

    if unsorted(model):
        model = copy.deepcopy(model)
        for attribute in unsorted(model):
            attribute.i = 1
    return model


def _to_ort(array: np.ndarray) -> Any:
    from onnxruntime import OrtValue

    array = np.asarray(array, order="C")
    if _is_numpy_type(array.dtype):
        return OrtValue.ortvalue_from_numpy(array)
    code = type_code(array.dtype)
    _require_whole_bytes(array.dtype)
    return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), code)


def _from_ort(value: Any) -> np.ndarray:
    if not value.is_tensor():
        raise TypeError(f"an output is a {value.data_type()}, not a tensor")
    dtype = numpy_type(value.element_type())
    if _is_numpy_type(dtype):
        return np.array(value.numpy())
    _require_whole_bytes(dtype)
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if all(value.shape()) else b""
    return np.frombuffer(raw, dtype).reshape(value.shape())


def _is_numpy_type(dtype: np.dtype) -> bool:
    """`isbuiltin` would not do: it is 0 for any array that has been pickled."""
    return dtype.type.__module__ == "numpy"


def _require_whole_bytes(dtype: np.dtype) -> None:
    if not dtype.name.startswith(("bfloat16", "float8")):
        raise TypeError(f"{dtype} is packed, and cannot cross its Python interface")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__
