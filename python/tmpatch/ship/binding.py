"""onnxruntime's `IOBinding` and `OrtValue`, on the CPU. Both only hold arrays, which cross without a copy."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tmpatch.errors import InvalidInput, RunError
from tmpatch.graph.dtype import DType
from tmpatch.graph.interface import unwrapped


class OrtValue:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def numpy(self) -> np.ndarray:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def element_type(self) -> int:
        return DType.from_numpy(self._array.dtype).code

    def data_type(self) -> str:
        return f"tensor({DType.from_numpy(self._array.dtype).onnx_name})"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, array: np.ndarray) -> None:
        self._array[...] = array


class IOBinding:
    """An input is read at each run, so it may be changed in place between runs."""

    def __init__(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}
        """Where each bound output goes; None for new memory."""
        self._outputs: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        self._targets[name] = (
            None if buffer_ptr is None else OrtValue(_array_at(buffer_ptr, element_type, shape))
        )

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> list[Any]:
        """Of the last run, in the order in which they were bound."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [output.numpy().copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """On the CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def run_on(self, run: Callable[[Sequence[str], Mapping[str, Any]], list[Any]]) -> None:
        if not self._targets:
            raise InvalidInput("no output is bound; call `bind_output`")
        self._outputs = []
        results = run(list(self._targets), {name: unwrapped(value) for name, value in self._inputs.items()})
        self._outputs = [_delivered(*bound, result) for bound, result in zip(self._targets.items(), results)]


def _delivered(name: str, target: Any, result: np.ndarray) -> Any:
    if target is None:
        return OrtValue(result)
    array = _array_at(target.data_ptr(), target.element_type(), target.shape())
    if (array.dtype, array.shape) != (result.dtype, result.shape):
        raise RunError(
            f"output {name!r} is {result.dtype}{list(result.shape)}, but is bound to {array.dtype}{list(array.shape)}"
        )
    array[...] = result
    return target


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidInput(f"tmpatch runs on the CPU, and cannot bind memory on {device_type!r}")


def _array_at(address: int, element_type: Any, shape: Sequence[int] | None) -> np.ndarray:
    if element_type is None or shape is None:
        raise InvalidInput("a `buffer_ptr` needs its `element_type` and `shape`")
    dtype = DType.from_onnx(element_type).numpy if isinstance(element_type, int) else np.dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or DType.from_numpy(dtype).bits < 8 * (dtype.kind != "b") or (size and not address):
        raise InvalidInput(f"cannot bind {dtype}{list(shape)} at the address {address:#x}")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)
