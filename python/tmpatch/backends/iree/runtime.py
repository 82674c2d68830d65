"""A compiled module, loaded once, whose functions are called by name."""

from __future__ import annotations

import os
import re
import threading
import time
import traceback
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.backends.iree.pace import Pace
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
_MOST_PACES = 256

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

        self._started: dict[bool, tuple[Device, Any]] = {}
        """A device and its context, by whether it has workers."""
        self._runtime, self._threads = runtime, threads
        self.name = _name(source, "the compiled model")
        self.data = _private_copy(source)
        self._instance = runtime.VmInstance()
        self._archives: dict[str, Weights] = {}
        self._entries: dict[str, Any] = {}
        self._turn = threading.Lock()
        self._on_workers = threads != 1
        self._paces: dict[tuple[int, ...], Pace] | None = None
        self._pace: Pace | None = None
        self._shapes: list[tuple[int, ...]] | None = None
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

    def use_no_workers(self) -> None:
        self._on_workers = False

    def use_workers_where_faster(self) -> None:
        """Only for a module that keeps no state, since each way has its own globals."""
        if self._on_workers:
            self._paces = {}

    def start(self, crossing: int = 0) -> tuple[Device, Any]:
        """The device and the context, made on first use. `crossing` is how many tensors go in and out of a call."""
        if self._on_workers not in self._started:
            from tmpatch.backends.iree.device import Device

            runtime, instance = self._runtime, self._instance
            device = Device(self._threads if self._on_workers else 1, _POOLED_TEMPORARIES + crossing)
            modules = [runtime.create_hal_module(instance, device.hal), self._module]
            if providers := [
                each.index.create_provider(scope=scope) for scope, each in self._archives.items()
            ]:
                modules.insert(0, runtime.create_io_parameters_module(instance, *providers))
            try:
                self._started[self._on_workers] = device, runtime.VmContext(instance, modules)
            except _IREE_ERRORS as error:
                raise TmpatchError(f"IREE cannot load {self.name}: {_cause(error)}") from None
        return self._started[self._on_workers]

    def abandon_devices(self) -> None:
        """For a forked process, which starts new ones."""
        from tmpatch.backends.iree.device import keep_for_ever

        keep_for_ever(self._started)
        self._started, self._turn = {}, threading.Lock()

    def call(
        self, function: str, arguments: Sequence[np.ndarray], results: Sequence[np.dtype]
    ) -> list[np.ndarray]:
        """`results` are the element types to read them as, since IREE's integers have no sign."""
        runtime = self._runtime
        with self._turn:
            entry = self._entries.get(function) or self._look_up(function)
            self._prepare_for(arguments)
            device, context = self._started.get(self._on_workers) or self.start(len(arguments) + len(results))
            given, returned = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(len(results))
            try:
                for array in arguments:
                    given.push_ref(device.view_of(array))
                start = time.perf_counter()
                context.invoke(entry, given, returned)
                if self._pace:
                    self._pace.record(time.perf_counter() - start)
                return device.arrays_of(returned, results, arguments)
            except BaseException as error:
                # A traceback would keep buffers past the device, whose pool they go back to.
                traceback.clear_frames(error.__traceback__)
                if not isinstance(error, _IREE_ERRORS):
                    raise
                device.hold((arguments, self.data, self._archives))
                if "FAILED_PRECONDITION" in str(error):
                    raise GuardError(_cause(error)) from None
                raise RunError(f"IREE failed at run time: {_cause(error)}") from None
            finally:
                del given, returned

    def _look_up(self, function: str) -> Any:
        if (entry := self._module.lookup_function(function)) is None:
            raise TmpatchError(f"{self.name} has no function {function!r}")
        return self._entries.setdefault(function, entry)

    def _prepare_for(self, arguments: Sequence[np.ndarray]) -> None:
        """Choose the device, and trim the pools: IREE reuses a buffer only at its very size, and drops none."""
        self._calls += 1
        shapes, on_workers = [array.shape for array in arguments], self._on_workers
        if (is_new := shapes != self._shapes) and self._paces is not None:
            if len(self._paces) > _MOST_PACES:
                self._paces.clear()
            sizes = tuple([array.size.bit_length() for array in arguments])
            if sizes not in self._paces:
                self._paces[sizes] = Pace(self._threads or os.cpu_count() or 1)
            self._pace = self._paces[sizes]
        if self._pace:
            self._on_workers = self._pace.on_workers
        if is_new or on_workers != self._on_workers or self._calls % _CALLS_BETWEEN_TRIMS == 0:
            self._shapes = shapes
            for device, _ in self._started.values():
                device.allocator.trim()


def _after_fork() -> None:
    for program in list(_programs):
        program.abandon_devices()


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
