"""What is set in onnxruntime's `SessionOptions`.

It has no getter for initializers or for dims, so onnxruntime is given a model without nodes, whose outputs show them.
That model is written by hand, since a machine that only runs compiled files has no onnx.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.errors import TmpatchError
from tmpatch.private_apis import onnxruntime_session

if TYPE_CHECKING:
    import onnx

_FLOAT = 1
_IR_VERSION, _OPSET = 10, 21
# So that the probe writes no file, and says nothing.
_QUIET = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4}


def thread_count(given: Any) -> int | None:
    """Of a count or a `SessionOptions`, in which 0 means the default."""
    count = getattr(given, "intra_op_num_threads", given)
    if count is not None and (not isinstance(count, Integral) or int(count) < 0):
        raise TmpatchError(f"`threads` must be a count, not {count!r}")
    return int(count) if count else None


def is_session_options(given: Any) -> bool:
    return isinstance(given, getattr(sys.modules.get("onnxruntime"), "SessionOptions", ()))


def added_initializers(options: Any, types: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Those of a model's initializers, given with their element types, that the options replace."""
    if not types:
        return {}
    graph = b"".join(
        _field(5, _field(1, 0) + _field(2, code) + _field(8, name))  # An initializer without elements,
        + _field(12, _value_info(name, code, None))  # which is an output.
        for name, code in types.items()
    )
    values = _probe(options, graph).run_with_ort_values(None, {})
    return {name: value.numpy().copy() for name, value in zip(types, values) if value.shape() != [0]}


def overridden_dims(options: Any, graph: onnx.GraphProto) -> dict[str, int]:
    dims = [dim for value in graph.input for dim in value.type.tensor_type.shape.dim if dim.dim_param]
    if not dims:
        return {}
    info = _value_info("x", _FLOAT, [_field(2, dim.dim_param) + _field(3, dim.denotation) for dim in dims])
    (probed,) = _probe(options, _field(11, info) + _field(12, _value_info("x", _FLOAT, None))).get_inputs()
    return {dim.dim_param: size for dim, size in zip(dims, probed.shape) if isinstance(size, int)}


def _probe(options: Any, graph: bytes) -> Any:
    model = _field(1, _IR_VERSION) + _field(8, _field(2, _OPSET)) + _field(7, _field(2, "probe") + graph)
    before = {name: getattr(options, name) for name in _QUIET}
    try:
        for name, value in _QUIET.items():
            setattr(options, name, value)
        return onnxruntime_session()(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise TmpatchError(f"tmpatch cannot honour these session options: {error}") from None
    finally:
        for name, value in before.items():
            setattr(options, name, value)


def _value_info(name: str, code: int, dims: Sequence[bytes] | None) -> bytes:
    shape = b"" if dims is None else _field(2, b"".join(_field(1, dim) for dim in dims))
    return _field(1, name) + _field(2, _field(1, _field(1, code) + shape))


def _field(number: int, value: int | str | bytes) -> bytes:
    """In protobuf's wire format, with the field's number from onnx.proto."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
