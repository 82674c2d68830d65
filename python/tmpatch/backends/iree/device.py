"""IREE's CPU device, and how arrays cross to it and back."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import iree.runtime as runtime
import numpy as np

from tmpatch.errors import TmpatchError
from tmpatch.graph.arrays import pack_nibbles, unpack_nibbles
from tmpatch.private_apis import new_iree_driver
from tmpatch.processes.forking import CAN_FORK

ALIGNMENT = 64
"""What compiled code assumes of a buffer's address."""

_KINDS = {"b": "BOOL", "i": "INT", "u": "INT", "f": "FLOAT", "c": "COMPLEX"}
_ELEMENT_TYPES = {
    "int4": "INT_4",
    "uint4": "INT_4",
    "bfloat16": "BFLOAT_16",
    "float8_e4m3fn": "FLOAT_8_E4M3_FN",
    "float8_e4m3fnuz": "FLOAT_8_E4M3_FNUZ",
    "float8_e5m2": "FLOAT_8_E5M2",
    "float8_e5m2fnuz": "FLOAT_8_E5M2_FNUZ",
    "float8_e8m0fnu": "FLOAT_8_E8M0_FNU",
}
_INT4 = int(runtime.HalElementType.INT_4)
_MEMORY = int(runtime.MemoryType.DEVICE_LOCAL | runtime.MemoryType.HOST_VISIBLE)
_USAGE = int(runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING)
_BYTE = np.dtype(np.uint8)
# A smaller array is copied sooner than it is shared.
_LEAST_SHARED_BYTES = 1 << 16

# A driver's threads are set by flags of the whole process.
_driver_flags = threading.Lock()
_devices: weakref.WeakSet[Device] = weakref.WeakSet()


class Device:
    """Keeps up to `pooled` freed buffers, since fresh memory would be zeroed and faulted in at every call."""

    def __init__(self, threads: int | None, pooled: int) -> None:
        self.hal = _new_driver(threads).create_default_device(allocators=[f"caching:*=*;*;{pooled}"])
        self.allocator = self.hal.allocator
        self._is_queued = threads != 1
        self._held: object = None
        _devices.add(self)

    def hold(self, memory: object) -> None:
        """Workers may still read what a failed call gave them, and nothing tells when they are done.

        So that only one call's inputs need be held, later ones are copied.
        """
        if self._is_queued and self._held is None:
            self._held = memory

    def view_of(self, array: np.ndarray) -> Any:
        """The array must outlive the call, which never writes to it."""
        element = _element_type(array.dtype)
        if element == _INT4:
            packed = self.allocator.allocate_buffer_copy(_MEMORY, _USAGE, self.hal, pack_nibbles(array))
            return runtime.HalBufferView(packed, array.shape, runtime.HalElementType(element))
        if array.nbytes >= _LEAST_SHARED_BYTES and self._held is None and _can_be_shared(array):
            buffer = self.allocator.import_host_allocation(array.view(_BYTE), _MEMORY, _USAGE)
            return runtime.HalBufferView(buffer, array.shape, runtime.HalElementType(element))
        array = np.asarray(array, order="C")
        return self.allocator.allocate_buffer_copy(_MEMORY, _USAGE, self.hal, array, element)

    def arrays_of(
        self, returned: Any, dtypes: Sequence[np.dtype], arguments: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Results that the caller may keep and change: none shares its elements with another, or with an input."""
        mapped = [
            _mapped(returned.get_as_object(index, runtime.HalBufferView), dtype)
            for index, dtype in enumerate(dtypes)
        ]
        total = sum([array.nbytes for array in mapped])
        if total < _LEAST_SHARED_BYTES:
            return [array.copy() for array in mapped]
        # IREE puts results in one block, all of which lives as long as any. So only the bulk of it is lent:
        # a decoder's cache, say, and not the logits that are kept from every step.
        alike = Counter(array.shape for array in mapped)
        taken = [_span(array) for array in arguments if array.nbytes >= _LEAST_SHARED_BYTES]
        arrays = []
        for array in mapped:
            start, end = _span(array)
            is_bulk = array.nbytes >= _LEAST_SHARED_BYTES and 2 * alike[array.shape] * array.nbytes >= total
            if is_bulk and not any(start < to and since < end for since, to in taken):
                taken.append((start, end))
                arrays.append(np.asarray(_Loan(array, self)).view(array.dtype).reshape(array.shape))
            else:
                arrays.append(_aligned_copy(array) if array.nbytes >= _LEAST_SHARED_BYTES else array.copy())
        return arrays


class _Loan:
    """Keeps the device for as long as an array needs one of its buffers, which goes back to its pool."""

    def __init__(self, array: np.ndarray, device: Device) -> None:
        self._array, self._device = array, device
        self.__array_interface__ = {
            "data": (_address(array), False),
            "shape": (array.nbytes,),
            "typestr": _BYTE.str,
            "version": 3,
        }

    def __del__(self) -> None:
        del self._array


def aligned_bytes(count: int) -> np.ndarray:
    block = np.empty(count + ALIGNMENT, _BYTE)
    return block[-_address(block) % ALIGNMENT :][:count]


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    """So that it can be shared if it is fed back, as a training step's weights are."""
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def keep_for_ever(thing: object) -> None:
    """After a fork a device's threads are gone, and to use it or to free it would wait for them for ever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _after_fork() -> None:
    global _driver_flags
    _driver_flags = threading.Lock()
    for device in list(_devices):
        keep_for_ever(device)


if CAN_FORK:
    os.register_at_fork(after_in_child=_after_fork)


def _new_driver(threads: int | None) -> Any:
    """Never IREE's cached one, whose threads may have been lost in a fork."""
    if threads == 1:
        return new_iree_driver("local-sync")
    with _driver_flags:
        _set_workers(threads or 0)
        try:
            return new_iree_driver("local-task")
        finally:
            _set_workers(0)


def _set_workers(count: int) -> None:
    runtime.flags.parse_flags(f"--task_topology_group_count={count}")


@functools.cache
def _element_type(dtype: np.dtype) -> int:
    name = _ELEMENT_TYPES.get(dtype.name) or f"{_KINDS.get(dtype.kind)}_{8 * dtype.itemsize}"
    if not hasattr(runtime.HalElementType, name):
        raise TmpatchError(f"cannot pass {dtype} to IREE")
    return int(getattr(runtime.HalElementType, name))


def _mapped(view: Any, dtype: np.dtype) -> np.ndarray:
    shape = view.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    if dtype.kind == "b":
        return np.asarray(np.ndarray(shape, _BYTE, view.map()) & 1).view(dtype)
    if _element_type(dtype) == _INT4:
        count = math.prod(shape)
        packed = np.ndarray((count + 1) // 2, _BYTE, view.map())
        return unpack_nibbles(packed, count).view(dtype).reshape(shape)
    return np.ndarray(shape, dtype, view.map())


def _can_be_shared(array: np.ndarray) -> bool:
    """IREE imports no read-only memory."""
    return array.flags.c_contiguous and array.flags.writeable and _address(array) % ALIGNMENT == 0


def _address(array: np.ndarray) -> int:
    return array.ctypes.data


def _span(array: np.ndarray) -> tuple[int, int]:
    start = _address(array)
    return start, start + array.nbytes
