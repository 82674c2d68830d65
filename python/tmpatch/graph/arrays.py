"""Between ONNX's tensors and NumPy's arrays, with the types of `ml_dtypes`, which onnx knows only from 1.19 on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.graph.dtype import BF16, BY_CODE, DType

if TYPE_CHECKING:
    from onnx import TensorProto

_BY_BITS = {
    code for code, dtype in BY_CODE.items() if dtype is BF16 or (dtype.is_narrow and dtype.bits in (4, 8))
}


def type_code(dtype: Any) -> int:
    """The number by which ONNX names an element type."""
    return DType.from_numpy(np.dtype(dtype)).code


def numpy_type(code: int) -> np.dtype[Any]:
    return DType.from_onnx(code).numpy


def to_array(tensor: TensorProto) -> np.ndarray:
    from onnx import numpy_helper

    if tensor.data_type not in _BY_BITS:
        return numpy_helper.to_array(tensor)
    dtype = DType.from_onnx(tensor.data_type)
    word = f"<u{dtype.numpy.itemsize}"
    codes = (
        np.frombuffer(tensor.raw_data, word) if tensor.raw_data else np.array(tensor.int32_data).astype(word)
    )
    if dtype.bits == 4:
        codes = unpack_nibbles(codes, math.prod(tensor.dims))
    return codes.view(dtype.numpy).reshape(tensor.dims)


def from_array(array: np.ndarray, name: str | None = None) -> TensorProto:
    from onnx import TensorProto, numpy_helper

    if (code := type_code(array.dtype)) not in _BY_BITS:
        return numpy_helper.from_array(array, name)
    data = pack_nibbles(array) if BY_CODE[code].bits == 4 else array
    return TensorProto(name=name, data_type=code, dims=array.shape, raw_data=data.tobytes())


def pack_nibbles(array: np.ndarray) -> np.ndarray:
    """Two elements of 4 bits in a byte, the first in the low bits. NumPy gives each its own."""
    nibbles = np.pad(array.reshape(-1).view(np.uint8) & 15, (0, array.size % 2))
    return nibbles[::2] | nibbles[1::2] << 4


def unpack_nibbles(pairs: np.ndarray, count: int) -> np.ndarray:
    return np.stack([pairs & 15, pairs >> 4], axis=1).reshape(-1)[:count]
