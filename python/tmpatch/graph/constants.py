"""NumPy arrays to and from MLIR's elements attributes."""

from __future__ import annotations

import math
import mmap
import re
import weakref
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph.dtype import BOOL, SIGNED_BY_BITS, DType

_RESOURCE_ALIGNMENT_BYTES = 4
# The bytes of the resources that we made. Each lives as long as its context holds it.
_RESOURCES: weakref.WeakValueDictionary[tuple[int, str], memoryview] = weakref.WeakValueDictionary()
_MAPPED_FILES: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_MOST_INLINE_BYTES = 1024


def resource(data: memoryview, key: str, tensor_type: ir.Type, alignment: int) -> ir.Attribute:
    """An attribute that refers to `data` itself."""
    own = data[:]
    attribute = ir.DenseResourceElementsAttr.get_from_buffer(own, key, tensor_type, alignment=alignment)
    _RESOURCES[hash(attribute), str(attribute)] = own
    if isinstance(own.obj, mmap.mmap) and own.readonly:
        _MAPPED_FILES.add(own.obj)
    return attribute


def computed(array: np.ndarray) -> ir.Attribute:
    """A weight that was computed from others. It is not copied, and the pages that it was read from are given up."""
    dtype = DType.from_numpy(array.dtype)
    if array.nbytes <= _MOST_INLINE_BYTES or dtype is BOOL:
        return write(array)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    for file in _MAPPED_FILES if hasattr(mmap, "MADV_DONTNEED") else ():
        file.madvise(mmap.MADV_DONTNEED)
    tensor_type = ir.RankedTensorType.get(array.shape, ir.Type.parse(dtype.mlir))
    return resource(data, "folded", tensor_type, array.itemsize)


def as_signed_literal(attribute: np.ndarray | ir.Attribute, dtype: DType, shape: tuple[int, ...]) -> Any:
    """An unsigned literal's bits, in the signed type. Those of our own resources are not copied."""
    signed = SIGNED_BY_BITS[dtype.bits]
    if isinstance(attribute, np.ndarray) or not is_resource(attribute):
        array = attribute if isinstance(attribute, np.ndarray) else read(attribute, dtype, shape)
        return array.astype(signed.numpy)
    tensor_type = ir.RankedTensorType.get(shape, ir.Type.parse(signed.mlir))
    return resource(
        memoryview(_resource_bytes(attribute)), f"as_{signed.mlir}", tensor_type, signed.numpy.itemsize
    )


def raw_bytes(attribute: ir.Attribute, dtype: DType, shape: tuple[int, ...]) -> memoryview:
    """The packed elements of a type that is not narrow. Those of our own resources are not copied."""
    if is_resource(attribute):
        return memoryview(_resource_bytes(attribute))
    return memoryview(np.broadcast_to(read(attribute, dtype, shape), shape).tobytes())


def write(array: np.ndarray) -> ir.Attribute:
    dtype = DType.from_numpy(array.dtype)
    if array.size == 0:
        return ir.Attribute.parse(f"dense<> : tensor<{'x'.join(map(str, array.shape))}x{dtype.mlir}>")
    flat = np.ascontiguousarray(array).reshape(-1)
    raw = flat.view(np.uint16) if dtype.is_half else flat
    return ir.DenseElementsAttr.get(raw, type=ir.Type.parse(dtype.mlir), shape=array.shape)


def read(attribute: ir.Attribute, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """The elements, in the type that holds `dtype` inside a graph."""
    if 0 in shape:
        array = np.zeros(shape, dtype.numpy)
    elif is_resource(attribute):
        array = _from_bytes(_resource_bytes(attribute), dtype, shape)
    elif dtype.numpy.isbuiltin == 1 and dtype is not BOOL:
        array = np.array(attribute).reshape(shape)
    else:
        array = _from_text(str(attribute), dtype, shape)
    return array.astype(dtype.storage.numpy, copy=False)


def is_resource(attribute: ir.Attribute) -> bool:
    """The bindings do not downcast these, so `isinstance` cannot tell."""
    try:
        ir.DenseResourceElementsAttr(attribute)
    except ValueError:
        return False
    return True


def _resource_bytes(attribute: ir.Attribute) -> bytes | memoryview:
    if (own := _RESOURCES.get((hash(attribute), str(attribute)))) is not None:
        return own
    # The bindings cannot read a resource, but they print the ones that a module uses.
    scratch = ir.Module.create(ir.Location.unknown(attribute.context))
    scratch.operation.attributes["tmpatch.value"] = attribute
    _, found, rest = scratch.operation.get_asm().rpartition(': "0x')
    if not found:
        raise Unsupported("it needs the values of a constant that was elided from the IR")
    return bytes.fromhex(rest[: rest.index('"')])[_RESOURCE_ALIGNMENT_BYTES:]


def _from_bytes(data: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    count = math.prod(shape)
    if dtype.bits == 4 and len(data) == (count + 1) // 2:
        packed = np.frombuffer(data, np.uint8)
        data = np.stack([packed & 15, packed >> 4], axis=1).tobytes()[:count]
    if len(data) != count * dtype.numpy.itemsize:
        raise InvalidModel(f"a {dtype}{list(shape)} constant has {len(data)} bytes")
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _from_text(text: str, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """For the types that the bindings offer no buffer of."""
    body = text[text.index("<") + 1 : text.index(">")]
    if body.startswith('"0x'):
        return _from_bytes(bytes.fromhex(body[3:-1]), dtype, shape)
    bits = np.dtype(f"u{dtype.numpy.itemsize}")
    words = {"true": 1.0, "false": 0.0}
    values = [
        float(np.array(int(word, 16), bits).view(dtype.numpy))
        if word.startswith("0x")
        else float(words.get(word, word))
        for word in re.findall(r"[^\[\],\s]+", body)
    ]
    return np.resize(np.array(values).astype(dtype.numpy), shape)
