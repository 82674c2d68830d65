"""A compiled module, loaded once, whose functions are called by name."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.backends.iree.tools import require_iree
from tmpatch.errors import GuardError, RunError, TmpatchError
from tmpatch.files import StrPath
from tmpatch.processes.forking import CAN_FORK

if TYPE_CHECKING:
    from tmpatch.backends.iree.device import Device

# IREE's status is "doing: source position: CODE; message; while doing more; stack".
_STATUS = re.compile(r"\b[A-Z_]{5,}; (.*?)(?:; while (?:invoking|calling) |;\s*\n|;?\s*$)", re.DOTALL)
_IREE_ERRORS = (RuntimeError, ValueError, IndexError, NotImplementedError)

_POOLED_TEMPORARIES = 16
# Sizes can also follow from the inputs' values, which nothing here sees.
_CALLS_BETWEEN_TRIMS = 256

_programs: weakref.WeakSet[Program] = weakref.WeakSet()


class Weights:
    """An .irpa archive."""

    def __init__(self, source: StrPath | bytes) -> None:
        import iree.runtime as runtime

        self.name = _name(source, "the archive")
        self.data, self.index = _private_copy(source), runtime.ParameterIndex()
        try:
            self.index.load_from_file_handle(runtime.FileHandle.wrap_memory(self.data), "irpa")
        except _IREE_ERRORS as error:
            raise TmpatchError(f"IREE cannot read {self.name}: {_cause(error)}") from None

    def has_digest(self, digest: str) -> bool:
        return all(entry.metadata == digest.encode() for _, entry in self.index.items())


class Program:
    """Calls from several threads take turns. `threads` is how many work on one call; by default, one a core."""

    def __init__(self, source: StrPath | bytes, threads: int | None = None) -> None:
        require_iree("runtime")
        import iree.runtime as runtime

        self._started: tuple[Device, Any] | None = None
        self._runtime, self._threads = runtime, threads
        self.name = _name(source, "the compiled model")
        self.data = _private_copy(source)
        self._instance = runtime.VmInstance()
        self._archives: dict[str, Weights] = {}
        self._turn = threading.Lock()
        self._shapes: list[tuple[int, ...]] = []
        self._calls = 0
        _programs.add(self)
        try:
            self._module = runtime.VmModule.wrap_buffer(self._instance, self.data)
        except _IREE_ERRORS as error:
            raise TmpatchError(f"IREE cannot read {self.name}: {_cause(error)}") from None

    def reflection(self, function: str) -> Mapping[str, str]:
        """The function's `iree.reflection` attribute; empty if there is no such function."""
        found = self._module.lookup_function(function)
        return found.reflection if found else {}

    def add_archive(self, scope: str, weights: Weights | StrPath) -> None:
        """Take the weights of this scope from an .irpa file. Call it before `start`."""
        self._archives[scope] = weights if isinstance(weights, Weights) else Weights(weights)

    def start(self, crossing: int = 0) -> tuple[Device, Any]:
        """The device and the context, made on first use. `crossing` is how many tensors go in and out of a call."""
        if self._started is None:
            from tmpatch.backends.iree.device import Device

            runtime, instance = self._runtime, self._instance
            device = Device(self._threads, _POOLED_TEMPORARIES + crossing)
            modules = [runtime.create_hal_module(instance, device.hal), self._module]
            if providers := [
                each.index.create_provider(scope=scope) for scope, each in self._archives.items()
            ]:
                modules.insert(0, runtime.create_io_parameters_module(instance, *providers))
            try:
                self._started = device, runtime.VmContext(instance, modules)
            except _IREE_ERRORS as error:
                raise TmpatchError(f"IREE cannot load {self.name}: {_cause(error)}") from None
        return self._started

    def abandon_device(self) -> None:
        """For a forked process, which starts a new one."""
        from tmpatch.backends.iree.device import keep_for_ever

        keep_for_ever(self._started)
        self._started, self._turn = None, threading.Lock()

    def call(
        self, function: str, arguments: Sequence[np.ndarray], results: Sequence[np.dtype]
    ) -> list[np.ndarray]:
        """`results` are the element types to read them as, since IREE's integers have no sign."""
        runtime = self._runtime
        with self._turn:
            device, context = self._started or self.start(len(arguments) + len(results))
            entry = self._module.lookup_function(function)
            if entry is None:
                raise TmpatchError(f"{self.name} has no function {function!r}")
            self._trim_pool(device, [array.shape for array in arguments])
            given, returned = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(len(results))
            views: list[Any] = []
            try:
                for array in arguments:
                    given.push_ref(device.view_of(array))
                context.invoke(entry, given, returned)
                views += [
                    returned.get_as_object(index, runtime.HalBufferView) for index in range(len(results))
                ]
                return device.arrays_of(views, results, arguments)
            except _IREE_ERRORS as error:
                device.hold((arguments, self.data, self._archives))
                if "FAILED_PRECONDITION" in str(error):
                    raise GuardError(_cause(error)) from None
                raise RunError(f"IREE failed at run time: {_cause(error)}") from None
            finally:
                # A traceback would keep these buffers past the device, whose pool they go back to.
                views.clear()
                del given, returned

    def _trim_pool(self, device: Device, shapes: list[tuple[int, ...]]) -> None:
        """IREE reuses a buffer only at its very size, and never drops one by itself."""
        self._calls += 1
        if shapes != self._shapes or self._calls % _CALLS_BETWEEN_TRIMS == 0:
            self._shapes = shapes
            device.allocator.trim()


def _after_fork() -> None:
    for program in list(_programs):
        program.abandon_device()


if CAN_FORK:
    os.register_at_fork(after_in_child=_after_fork)


def _private_copy(source: StrPath | bytes) -> np.ndarray:
    """A mapped file would change under us when it is overwritten. IREE uses aligned weights where they lie."""
    from tmpatch.backends.iree.device import aligned_bytes

    if isinstance(source, bytes):
        data = aligned_bytes(len(source))
        data[:] = np.frombuffer(source, np.uint8)
        return data
    with open(source, "rb") as file:
        data = aligned_bytes(os.fstat(file.fileno()).st_size)
        return data[: file.readinto(data.data)]


def _name(source: StrPath | bytes, otherwise: str) -> str:
    return otherwise if isinstance(source, bytes) else os.fspath(source)


def _cause(error: Exception) -> str:
    found = _STATUS.search(str(error))
    return " ".join((found[1] if found else str(error)).split())[:600]
