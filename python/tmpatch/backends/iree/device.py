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
_INT4 = runtime.HalElementType.INT_4
_MEMORY = int(runtime.MemoryType.DEVICE_LOCAL | runtime.MemoryType.HOST_VISIBLE)
_USAGE = int(runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING)
_BYTE = np.dtype(np.uint8)
# A smaller array is copied sooner than it is shared.
_LEAST_SHARED_BYTES = 1 << 16
# How long an idle worker waits for the next dispatch before it sleeps.
_SPIN_MICROSECONDS = 200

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
        element, bits = _crossing(array.dtype)
        if element is _INT4:
            packed = self._copy_of(pack_nibbles(array), runtime.HalElementType.INT_8)
            return runtime.HalBufferView(packed.get_buffer(), array.shape, element)
        if array.nbytes >= _LEAST_SHARED_BYTES and self._held is None and _can_be_shared(array):
            buffer = self.allocator.import_host_allocation(array.view(bits), _MEMORY, _USAGE)
            return runtime.HalBufferView(buffer, array.shape, element)
        return self._copy_of(np.asarray(array, order="C").view(bits), element)

    def _copy_of(self, array: np.ndarray, element: Any) -> Any:
        return self.allocator.allocate_buffer_copy(_MEMORY, _USAGE, self.hal, array, element)

    def arrays_of(
        self, views: Sequence[Any], dtypes: Sequence[np.dtype], arguments: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Results that the caller may keep and change: none shares its elements with another, or with an input."""
        mapped = [_mapped(view, dtype) for view, dtype in zip(views, dtypes)]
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
                arrays.append(array.copy())
        return arrays


class _Loan:
    """Keeps the device for as long as an array needs one of its buffers, which goes back to its pool."""

    def __init__(self, array: np.ndarray, device: Device) -> None:
        self._array, self._device = array, device
        self.__array_interface__ = array.reshape(-1).view(_BYTE).__array_interface__

    def __del__(self) -> None:
        del self._array


def aligned_bytes(count: int) -> np.ndarray:
    block = np.empty(count + ALIGNMENT, _BYTE)
    return block[-_address(block) % ALIGNMENT :][:count]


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
        _set_workers(threads or 0, _SPIN_MICROSECONDS)
        try:
            return new_iree_driver("local-task")
        finally:
            _set_workers(0, 0)


def _set_workers(count: int, spin: int) -> None:
    runtime.flags.parse_flags(f"--task_topology_group_count={count}", f"--task_worker_spin_us={spin}")


@functools.cache
def _crossing(dtype: np.dtype) -> tuple[Any, np.dtype]:
    """IREE's element type, and a type for the raw bits, since IREE's own NumPy bridge knows no bfloat16."""
    name = _ELEMENT_TYPES.get(dtype.name) or f"{_KINDS.get(dtype.kind)}_{8 * dtype.itemsize}"
    if not hasattr(runtime.HalElementType, name):
        raise TmpatchError(f"cannot pass {dtype} to IREE")
    return getattr(runtime.HalElementType, name), dtype if dtype.kind == "c" else np.dtype(
        f"u{dtype.itemsize}"
    )


def _mapped(view: Any, dtype: np.dtype) -> np.ndarray:
    shape = view.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    element, bits = _crossing(dtype)
    if element is _INT4:
        count = math.prod(shape)
        return unpack_nibbles(view.map().asarray([(count + 1) // 2], _BYTE), count).view(dtype).reshape(shape)
    array = view.map().asarray(shape, bits)
    return (np.asarray(array & 1) if dtype.kind == "b" else array).view(dtype)


def _can_be_shared(array: np.ndarray) -> bool:
    """IREE imports no read-only memory."""
    return array.flags.c_contiguous and array.flags.writeable and _address(array) % ALIGNMENT == 0


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _span(array: np.ndarray) -> tuple[int, int]:
    start = _address(array)
    return start, start + array.nbytes
