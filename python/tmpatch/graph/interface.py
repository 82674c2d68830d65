"""The calling convention: how a model's inputs and outputs cross as the plain tensors of a compiled function."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tmpatch.errors import InvalidInput, RunError, TmpatchError
from tmpatch.graph.dtype import BOOL, I64, STRING, U8, DType

ATTRIBUTE = "torch.onnx_meta.interface"
"""On a function of which not every argument and result is one of the model's values, as it is."""
VERSION = 1
KINDS = ("tensor", "codes", "sequence", "optional", "optional_sequence", "maps")

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Value:
    """An input or an output. `name`, `type` and `shape` are as on onnxruntime's `NodeArg`."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    element: int
    """The `TensorProto.DataType` of its elements."""
    kind: str = "tensor"
    """How the value crosses. A `tensor` is one argument or result, as it is."""
    item_shape: list[int | str | None] | None = field(default=None, repr=False)
    """Of a sequence's items, if their rank is known."""
    keys: list[Any] | None = field(default=None, repr=False)
    """Of `maps`: one for each column."""

    @property
    def dtype(self) -> np.dtype:
        return DType.from_onnx(self.element).numpy

    @property
    def is_optional(self) -> bool:
        return self.kind.startswith("optional")

    @property
    def is_sequence(self) -> bool:
        return self.kind.endswith("sequence")

    @property
    def carrier(self) -> DType:
        """The type in which its elements cross."""
        dtype = DType.from_onnx(self.element)
        return dtype if self.kind == "tensor" else carrier_of(dtype)

    @property
    def tensor_count(self) -> int:
        return self.is_optional + 1 + self.is_sequence

    @staticmethod
    def tensor(name: str, dtype: DType, shape: list[int | str | None]) -> Value:
        return Value(name, f"tensor({dtype.onnx_name})", shape, dtype.code)


def carrier_of(dtype: DType) -> DType:
    return I64 if dtype is STRING else U8 if dtype.is_narrow else dtype


def row_shapes(item_shape: Sequence[int | str | None] | None) -> tuple[list[int | None], list[int | None]]:
    """The shapes of the two tensors of a sequence that is an input: its elements, and its items' shapes."""
    sizes = [size for size in item_shape or () if isinstance(size, int)]
    if item_shape is None:
        return [None, None], [None, None]
    return [None, math.prod(sizes) if len(sizes) == len(item_shape) else None], [None, len(item_shape) or 1]


@dataclass(frozen=True)
class Interface:
    inputs: list[Value]
    outputs: list[Value]
    strings: list[str] = field(default_factory=list)
    """A string crosses as its index here."""

    @cached_property
    def plain_inputs(self) -> list[tuple[np.dtype | None, int, list[tuple[int, int]]]]:
        """The type, the rank and the fixed sizes by axis of each input. Only a plain tensor has a type."""
        return [
            (
                value.dtype if value.kind == "tensor" else None,
                len(value.shape),
                [(axis, size) for axis, size in enumerate(value.shape) if isinstance(size, int)],
            )
            for value in self.inputs
        ]

    @cached_property
    def has_plain_outputs(self) -> bool:
        return all(value.kind == "tensor" for value in self.outputs)

    @property
    def result_types(self) -> list[np.dtype]:
        return [
            dtype.numpy
            for value in self.outputs
            for dtype in [BOOL] * value.is_optional + [value.carrier] + [I64] * value.is_sequence
        ]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Interface:
        try:
            data = json.loads(text)
            inputs, outputs = ([record(Value, each) for each in data[key]] for key in ("inputs", "outputs"))
            if data["version"] <= VERSION and all(value.kind in KINDS for value in (*inputs, *outputs)):
                return Interface(inputs, outputs, list(data["strings"]))
        except (ValueError, KeyError, TypeError):
            pass
        raise TmpatchError(f"the function's {ATTRIBUTE} is damaged, or from a newer tmpatch")


def record(kind: type[_Record], data: Mapping[str, Any]) -> _Record:
    """Keys from a later version are ignored."""
    return kind(**{each.name: data[each.name] for each in fields(kind) if each.name in data})  # type: ignore[arg-type]


class Crossing:
    """One call. A string that the model does not know gets the next free index, and may come back by it."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self._interface.strings)}

    def arguments(self, values: Sequence[Any]) -> list[np.ndarray]:
        """Compiled code trusts its types, so a misfit must stop here."""
        arrays, interface = list[np.ndarray](), self._interface
        for value, plain, given in zip(interface.inputs, interface.plain_inputs, values, strict=True):
            arrays += [given] if _fits_as_it_is(given, *plain) else self._encoded(value, given)
        return arrays

    def results(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        if self._interface.has_plain_outputs:
            return list(arrays)
        supply = iter(arrays)
        return [self._decoded(value, supply) for value in self._interface.outputs]

    def _encoded(self, value: Value, given: Any) -> list[np.ndarray]:
        flag = [np.array(given is not None)] * value.is_optional
        if value.is_sequence:
            return [*flag, *self._rows(value, [] if flag and given is None else given)]
        if flag and given is None:
            shape = [size if isinstance(size, int) else 1 for size in value.shape]
            return [*flag, np.zeros(shape, value.carrier.numpy)]
        return [*flag, self._codes(value, _fitted(value, given, value.shape, f"input {value.name!r}"))]

    def _codes(self, value: Value, array: np.ndarray) -> np.ndarray:
        if value.element == STRING.code:
            indices = [self._indices.setdefault(_text(each), len(self._indices)) for each in array.flat]
            return np.array(indices, np.int64).reshape(array.shape)
        return array.view(value.carrier.numpy)

    def _rows(self, value: Value, given: Any) -> list[np.ndarray]:
        if not isinstance(given, list | tuple):
            raise InvalidInput(f"input {value.name!r} is a list of arrays, not a {type(given).__name__}")
        items = [
            self._codes(value, _fitted(value, item, value.item_shape, f"item {k} of input {value.name!r}"))
            for k, item in enumerate(given)
        ]
        (_, width), (_, rank) = row_shapes(value.item_shape)
        width = max([1, *(item.size for item in items)]) if width is None else width
        elements = np.zeros((len(items), width), value.carrier.numpy)
        shapes = np.full((len(items), rank or max([1, *(item.ndim for item in items)])), -1, np.int64)
        for k, item in enumerate(items):
            elements[k, : item.size], shapes[k, : item.ndim] = item.reshape(-1), item.shape
        return [elements, shapes]

    def _decoded(self, value: Value, supply: Iterator[np.ndarray]) -> Any:
        is_present = not value.is_optional or bool(next(supply))
        array, *rest = (next(supply) for _ in range(1 + value.is_sequence))
        if not is_present:
            return None
        if value.kind == "maps":
            return _maps(value, array)
        if not value.is_sequence:
            return array if value.kind == "tensor" else self._elements(value, array)
        shapes = [shape[shape >= 0].tolist() for shape in rest[0]]
        return [self._elements(value, row[: math.prod(s)].reshape(s)) for row, s in zip(array, shapes)]

    def _elements(self, value: Value, codes: np.ndarray) -> np.ndarray:
        if value.element == STRING.code:
            return np.array(list(self._indices), object)[codes.reshape(-1)].reshape(codes.shape)
        return codes.view(value.dtype) if value.element else codes


def unwrapped(given: Any) -> Any:
    """The array in an `OrtValue`, ours or onnxruntime's. Anything else stays."""
    return given.numpy() if hasattr(given, "is_tensor") and hasattr(given, "numpy") else given


def _fits_as_it_is(given: Any, dtype: np.dtype | None, rank: int, sizes: list[tuple[int, int]]) -> bool:
    if type(given) is not np.ndarray or given.dtype is not dtype or given.ndim != rank:
        return False
    shape = given.shape
    return [(axis, shape[axis]) for axis, _ in sizes] == sizes


def _maps(value: Value, scores: np.ndarray) -> list[dict[Any, float]]:
    """With sorted keys, as onnxruntime has them."""
    keys = value.keys or []
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(keys):
        raise RunError(
            f"output {value.name!r} has {len(keys)} labels for scores of shape {list(scores.shape)}"
        )
    order = sorted(range(len(keys)), key=keys.__getitem__)
    keys = [keys[column] for column in order]
    return [dict(zip(keys, row)) for row in np.atleast_2d(scores)[:, order].tolist()]


def _text(element: object) -> str:
    return element.decode(errors="surrogateescape") if isinstance(element, bytes) else str(element)


def _fitted(value: Value, given: Any, shape: Sequence[int | str | None] | None, subject: str) -> np.ndarray:
    dtype = value.dtype
    array = _as_array(value, unwrapped(given), subject)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    is_text = value.element == STRING.code
    if array.dtype != dtype and not (is_text and array.dtype.kind in "SUT"):
        raise InvalidInput(
            f"{subject} has the type {array.dtype}, but the model takes {'strings' if is_text else dtype}"
        )
    if shape is None:
        return array
    if array.ndim != len(shape):
        problem = f"rank {array.ndim}, but the model takes rank {len(shape)}"
    else:
        misfits = [
            f"size {size} on axis {axis}, but the model takes {fixed}"
            for axis, (size, fixed) in enumerate(zip(array.shape, shape))
            if isinstance(fixed, int) and size != fixed
        ]
        if not misfits:
            return array
        problem = misfits[0]
    raise InvalidInput(f"{subject} has {problem}: {list(array.shape)} does not fit {shape}")


def _as_array(value: Value, given: Any, subject: str) -> np.ndarray:
    """Python's lists and numbers have no width, and take the input's, as in onnxruntime."""
    try:
        array = np.asarray(given)
        if type(given) not in (list, tuple, bool, int, float):
            return array
        if value.element == STRING.code:
            return np.array(given, object) if array.dtype.kind in "SU" or not array.size else array
        is_lossy = array.size and array.dtype.kind == "f" and not DType.from_onnx(value.element).is_float
        return array if is_lossy or array.dtype.kind in "OSU" else _narrowed(array, given, value.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(f"{subject} is not an array of {value.dtype}: {error}") from None


def _narrowed(numbers: np.ndarray, given: Any, dtype: np.dtype) -> np.ndarray:
    """A float may be rounded, but nothing may wrap or overflow."""
    with np.errstate(all="ignore"):
        array = np.array(given, dtype)
    if DType.from_numpy(dtype).kind in ("float", "complex"):
        lost = np.isfinite(numbers) & ~np.isfinite(array)
    else:
        lost = array.astype(object) != numbers.astype(object)
    if np.any(lost):
        raise OverflowError(f"{numbers[lost].flat[0]} is out of its range")
    return array
