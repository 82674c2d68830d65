"""A compiled module, loaded once, whose functions are called by name."""

from __future__ import annotations

import ctypes
import math
import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tmpatch.backends.iree.tools import require_iree
from tmpatch.errors import GuardError, RunError, TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.arrays import pack_nibbles, unpack_nibbles
from tmpatch.private_apis import new_iree_driver
from tmpatch.processes.forking import CAN_FORK

_KINDS = {"b": "BOOL", "i": "INT", "u": "INT", "f": "FLOAT", "c": "COMPLEX"}
_ELEMENT_TYPES = {
    "bfloat16": "BFLOAT_16",
    "float8_e4m3fn": "FLOAT_8_E4M3_FN",
    "float8_e4m3fnuz": "FLOAT_8_E4M3_FNUZ",
    "float8_e5m2": "FLOAT_8_E5M2",
    "float8_e5m2fnuz": "FLOAT_8_E5M2_FNUZ",
    "float8_e8m0fnu": "FLOAT_8_E8M0_FNU",
}
_NIBBLES = ("int4", "uint4")
# IREE's status is "doing: source position: CODE; message; while doing more; stack".
_STATUS = re.compile(r"\b[A-Z_]{5,}; (.*?)(?:; while (?:invoking|calling) |;\s*\n|;?\s*$)", re.DOTALL)
_IREE_ERRORS = (RuntimeError, ValueError, IndexError, NotImplementedError)

# Keeps the last 16 freed buffers. Fresh memory would be zeroed and faulted in at every call.
_POOL = "caching:*=*;*;16"
# A driver's threads are set by flags of the whole process.
_driver_flags = threading.Lock()
_programs: weakref.WeakSet[Program] = weakref.WeakSet()


class Program:
    """Calls from several threads take turns. `threads` is how many work on one call; by default, one a core."""

    def __init__(self, source: StrPath | bytes, threads: int | None = None) -> None:
        require_iree("runtime")
        import iree.runtime as runtime

        self._runtime, self._threads = runtime, threads
        self._name = "the compiled model" if isinstance(source, bytes) else os.fspath(source)
        self._instance = runtime.VmInstance()
        self._archives: dict[str, Any] = {}
        self._started: tuple[Any, Any] | None = None
        self._turn = threading.Lock()
        _programs.add(self)
        try:
            if isinstance(source, bytes):
                self._module = runtime.VmModule.copy_buffer(self._instance, source)
            else:
                self._module = runtime.VmModule.mmap(self._instance, self._name)
        except _IREE_ERRORS as error:
            raise TmpatchError(f"IREE cannot read {self._name}: {_cause(error)}") from None

    def reflection(self, function: str) -> Mapping[str, str]:
        """The function's `iree.reflection` attribute; empty if there is no such function."""
        found = self._module.lookup_function(function)
        return found.reflection if found else {}

    def add_archive(self, scope: str, path: StrPath) -> None:
        """Take the weights of this scope from an .irpa file. Call it before `start`."""
        index = self._archives[scope] = self._runtime.ParameterIndex()
        try:
            index.load(os.fspath(path), format="irpa")
        except _IREE_ERRORS as error:
            raise TmpatchError(f"IREE cannot read {os.fspath(path)}: {_cause(error)}") from None

    def start(self) -> tuple[Any, Any]:
        """The device and the context, made on first use."""
        if self._started is None:
            runtime, instance = self._runtime, self._instance
            device = _new_device(self._threads)
            modules = [runtime.create_hal_module(instance, device), self._module]
            if providers := [index.create_provider(scope=scope) for scope, index in self._archives.items()]:
                modules.insert(0, runtime.create_io_parameters_module(instance, *providers))
            try:
                self._started = device, runtime.VmContext(instance, modules)
            except _IREE_ERRORS as error:
                raise TmpatchError(f"IREE cannot load {self._name}: {_cause(error)}") from None
        return self._started

    def abandon_device(self) -> None:
        """After a fork its threads are gone, and to use it or to free it would wait for them for ever."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._started))
        self._started, self._turn = None, threading.Lock()

    def call(
        self, function: str, arguments: Sequence[np.ndarray], results: Sequence[np.dtype]
    ) -> list[np.ndarray]:
        """`results` are the element types to read them as, since IREE's integers have no sign."""
        runtime = self._runtime
        with self._turn:
            device, context = self.start()
            entry = self._module.lookup_function(function)
            if entry is None:
                raise TmpatchError(f"{self._name} has no function {function!r}")
            given, returned = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(len(results))
            try:
                for array in arguments:
                    given.push_ref(self._to_device(device, array))
                context.invoke(entry, given, returned)
                return [
                    _to_host(returned.get_as_object(index, runtime.HalBufferView), dtype)
                    for index, dtype in enumerate(results)
                ]
            except _IREE_ERRORS as error:
                if "FAILED_PRECONDITION" in str(error):
                    raise GuardError(_cause(error)) from None
                raise RunError(f"IREE failed at run time: {_cause(error)}") from None
            finally:
                # A traceback would keep these buffers past the device, whose pool they go back to.
                del given, returned

    def _to_device(self, device: Any, array: np.ndarray) -> Any:
        """By raw bits, since IREE's own NumPy bridge knows no bfloat16."""
        runtime = self._runtime
        if array.dtype.name in _NIBBLES:
            packed = self._to_device(device, pack_nibbles(array)).get_buffer()
            return runtime.HalBufferView(packed, array.shape, runtime.HalElementType.INT_4)
        name = _ELEMENT_TYPES.get(array.dtype.name) or f"{_KINDS.get(array.dtype.kind)}_{8 * array.itemsize}"
        if not hasattr(runtime.HalElementType, name):
            raise TmpatchError(f"cannot pass {array.dtype} to IREE")
        array = np.asarray(array, order="C")
        return device.allocator.allocate_buffer_copy(
            memory_type=runtime.MemoryType.DEVICE_LOCAL,
            allowed_usage=runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
            device=device,
            buffer=array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}"),
            element_type=getattr(runtime.HalElementType, name),
        )


def _after_fork() -> None:
    global _driver_flags
    _driver_flags = threading.Lock()
    for program in list(_programs):
        program.abandon_device()


if CAN_FORK:
    os.register_at_fork(after_in_child=_after_fork)


def _new_device(threads: int | None) -> Any:
    """Never IREE's cached driver: after a fork its threads are gone, and a call waits for them for ever."""
    from iree.runtime import flags

    if threads == 1:
        return new_iree_driver("local-sync").create_default_device(allocators=[_POOL])
    with _driver_flags:
        if threads:
            flags.parse_flags(f"--task_topology_group_count={threads}")
        try:
            return new_iree_driver("local-task").create_default_device(allocators=[_POOL])
        finally:
            if threads:
                flags.parse_flags("--task_topology_group_count=0")


def _to_host(view: Any, dtype: np.dtype) -> np.ndarray:
    shape = list(view.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    if dtype.name in _NIBBLES:
        count = math.prod(shape)
        pairs = view.map().asarray([(count + 1) // 2], np.dtype(np.uint8))
        return unpack_nibbles(pairs, count).view(dtype).reshape(shape)
    raw = view.map().asarray([math.prod(shape) * dtype.itemsize], np.dtype(np.uint8))
    return np.array(raw & 1 if dtype == np.bool_ else raw).view(dtype).reshape(shape)


def _cause(error: Exception) -> str:
    found = _STATUS.search(str(error))
    return " ".join((found[1] if found else str(error)).split())[:600]
