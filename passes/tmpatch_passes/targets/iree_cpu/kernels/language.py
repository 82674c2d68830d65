"""Integers, vectors, buffers and loops, which record ops of MLIR's arith, vector, memref and scf dialects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tmpatch import DType, ops
from tmpatch.targets import Value, once, record, scope
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine

_INTEGER_TESTS = {"eq": 0, "ne": 1, "lt": 2, "le": 3, "gt": 4, "ge": 5, "below": 6}
_FLOAT_TESTS = {"eq": 1, "gt": 2, "ge": 3, "lt": 4, "le": 5, "ne": 13}


def emit(name: str, operands: Sequence[Value], type: str, **attributes: str) -> Value:
    return record(name, operands, [type], attributes or None)[0]


def element_type(dtype: DType) -> str:
    return str(dtype.mlir) if dtype.is_float else f"i{dtype.bits}"


def literal_text(number: Any, dtype: DType) -> str:
    """Floats go by their bits, which also spells infinity and NaN."""
    if dtype is ops.BOOL:
        return str(bool(number)).lower()
    array = np.array(number).astype(dtype.numpy)
    return (
        hex(array.view(f"u{array.itemsize}").item())
        if dtype.is_float
        else str(array.view(f"i{array.itemsize}"))
    )


@dataclass(frozen=True, eq=False)
class Int:
    """An index that only a run shows. `//` and `%` take no negative numbers."""

    value: Value

    def __add__(self, other: Index) -> Int:
        return self if other == 0 else _integer("addi", self, other)

    def __sub__(self, other: Index) -> Int:
        return self if other == 0 else _integer("subi", self, other)

    def __rsub__(self, other: int) -> Int:
        return _integer("subi", other, self)

    def __mul__(self, other: Index) -> Index:
        return 0 if other == 0 else self if other == 1 else _integer("muli", self, other)

    def __floordiv__(self, other: Index) -> Int:
        return self if other == 1 else _integer("divui", self, other)

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else _integer("remui", self, other)

    def __rfloordiv__(self, other: int) -> Int:
        return _integer("divui", other, self)

    def __rmod__(self, other: int) -> Int:
        return _integer("remui", other, self)

    __radd__, __rmul__ = __add__, __mul__


Index: TypeAlias = Int | int


def index_value(x: Index) -> Value:
    if isinstance(x, Int):
        return x.value
    return once(("index", x), lambda: emit("arith.constant", [], "index", value=f"{x} : index"))


def _integer(name: str, a: Index, b: Index) -> Int:
    operands = index_value(a), index_value(b)
    return Int(once((name, *operands), lambda: emit(f"arith.{name}", operands, "index")))


def least(a: Index, b: Index) -> Int:
    return _integer("minsi", a, b)


def most(a: Index, b: Index) -> Int:
    return _integer("maxsi", a, b)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def holds(a: Index, test: str, b: Index) -> Value:
    """The test `below` is 0 <= a < b."""
    return emit(
        "arith.cmpi", [index_value(a), index_value(b)], "i1", predicate=f"{_INTEGER_TESTS[test]} : i64"
    )


def both(a: Value, b: Value) -> Value:
    return emit("arith.andi", [a, b], "i1")


def choose(condition: Value, a: Index, b: Index) -> Int:
    return Int(emit("arith.select", [condition, index_value(a), index_value(b)], "index"))


@dataclass(frozen=True, eq=False)
class Vector:
    """A Python number as an operand is in every lane."""

    value: Value
    dtype: DType
    lanes: int

    @staticmethod
    def full(number: Any, dtype: DType, lanes: int) -> Vector:
        return Vector.of([number], dtype, lanes)

    @staticmethod
    def of(numbers: Sequence[Any], dtype: DType, lanes: int) -> Vector:
        type, texts = vector_type(dtype, lanes), ", ".join(literal_text(each, dtype) for each in numbers)
        text = f"dense<{texts if len(numbers) == 1 else f'[{texts}]'}> : {type}"
        return Vector(once(text, lambda: emit("arith.constant", [], type, value=text)), dtype, lanes)

    @staticmethod
    def spread(scalar: Value, dtype: DType, lanes: int) -> Vector:
        if scalar.type == "index":
            scalar = emit("arith.index_cast", [scalar], element_type(dtype))
        return Vector(emit("vector.broadcast", [scalar], vector_type(dtype, lanes)), dtype, lanes)

    def apply(
        self, name: str, *others: Vector | float, dtype: DType | None = None, **attributes: str
    ) -> Vector:
        """An op of MLIR's on this and the other operands."""
        operands = [self.value, *(self._like(each).value for each in others)]
        dtype = dtype or self.dtype
        return Vector(emit(name, operands, vector_type(dtype, self.lanes), **attributes), dtype, self.lanes)

    def __add__(self, other: Vector | float) -> Vector:
        return self.apply("arith.addf" if self.dtype.is_float else "arith.addi", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.apply("arith.subf" if self.dtype.is_float else "arith.subi", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.apply("arith.mulf" if self.dtype.is_float else "arith.muli", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.apply("arith.divf", other)

    def __and__(self, other: Vector | int) -> Vector:
        return self.apply("arith.andi", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Vector | int) -> Vector:
        return self.apply("arith.xori", other)

    def __lshift__(self, other: Vector | int) -> Vector:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Vector | int) -> Vector:
        return self.apply("arith.shrui" if self.dtype.is_unsigned else "arith.shrsi", other)

    def __abs__(self) -> Vector:
        return self.apply("math.absf" if self.dtype.is_float else "math.absi")

    def plus_product(self, a: Vector, b: Vector | float) -> Vector:
        return a.apply("vector.fma", b, self)

    def compare(self, test: str, other: Vector | float) -> Vector:
        """As in IEEE 754, only `ne` holds for NaN."""
        name, tests = ("arith.cmpf", _FLOAT_TESTS) if self.dtype.is_float else ("arith.cmpi", _INTEGER_TESTS)
        return self.apply(name, other, dtype=ops.BOOL, predicate=f"{tests[test]} : i64")

    def where(self, condition: Vector, otherwise: Vector | float) -> Vector:
        return condition.apply("arith.select", self, self._like(otherwise), dtype=self.dtype)

    def unless(self, condition: Value, otherwise: float) -> Vector:
        """As `where`, with one condition for all lanes."""
        operands = [condition, self.value, self._like(otherwise).value]
        return Vector(emit("arith.select", operands, self.value.type), self.dtype, self.lanes)

    def maximum(self, other: Vector | float) -> Vector:
        """NaN wins."""
        return self.apply("arith.maximumf" if self.dtype.is_float else "arith.maxsi", other)

    def minimum(self, other: Vector | float) -> Vector:
        return self.apply("arith.minimumf" if self.dtype.is_float else "arith.minsi", other)

    def larger(self, other: Vector) -> Vector:
        """As `maximum` in fewer instructions, since it may give either of two zeros."""
        is_float = self.dtype.is_float
        return (
            self.at_least(other).where(other.compare("eq", other), other) if is_float else self.maximum(other)
        )

    def smaller(self, other: Vector) -> Vector:
        is_float = self.dtype.is_float
        return (
            self.at_most(other).where(other.compare("eq", other), other) if is_float else self.minimum(other)
        )

    def at_least(self, bound: Vector | float) -> Vector:
        """One instruction, unlike `maximum`: a NaN stays only if it is in this vector."""
        bound = self._like(bound)
        return bound.where(self.compare("lt", bound), self)

    def at_most(self, bound: Vector | float) -> Vector:
        bound = self._like(bound)
        return bound.where(self.compare("gt", bound), self)

    def to(self, dtype: DType) -> Vector:
        source = self.dtype
        has_sign = source.kind == "signed"
        if source.is_float != dtype.is_float:
            name = "fptosi" if source.is_float else "sitofp" if has_sign else "uitofp"
        elif source.bits == dtype.bits:
            return Vector(self.value, dtype, self.lanes)
        elif source.is_float:
            name = "extf" if dtype.bits > source.bits else "truncf"
        else:
            name = "trunci" if dtype.bits < source.bits else "extsi" if has_sign else "extui"
        return self.apply(f"arith.{name}", dtype=dtype)

    def bits_as(self, dtype: DType) -> Vector:
        lanes = self.lanes * self.dtype.bits // dtype.bits
        if lanes == self.lanes and dtype.is_float == self.dtype.is_float:
            return Vector(self.value, dtype, lanes)
        return Vector(emit("vector.bitcast", [self.value], vector_type(dtype, lanes)), dtype, lanes)

    def picked(self, lanes: Iterable[int], following: Vector | None = None) -> Vector:
        """These of its lanes, after which those of the `following` vector are counted."""
        order = list(lanes)
        mask, type = f"array<i64: {', '.join(map(str, order))}>", vector_type(self.dtype, len(order))
        return Vector(
            emit("vector.shuffle", [self.value, (following or self).value], type, mask=mask),
            self.dtype,
            len(order),
        )

    def split(self, lanes: int) -> list[Vector]:
        return [self.picked(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def folded(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined into one."""
        x = self
        while (half := x.lanes // 2) > 0:
            x = combine(x.picked(range(half)), x.picked(range(half, x.lanes)))
        return x

    def across(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined, in every lane."""
        return self.folded(combine).picked([0] * self.lanes)

    def scalar(self) -> Value:
        """The first lane."""
        return emit("vector.extract", [self.value], element_type(self.dtype), static_position="array<i64: 0>")

    def first(self, count: Index | None, otherwise: float) -> Vector:
        """With `otherwise` in the lanes from `count` on."""
        return self if count is None else self.where(_mask(count, self.lanes), otherwise)

    def _like(self, x: Vector | float) -> Vector:
        return x if isinstance(x, Vector) else Vector.full(x, self.dtype, self.lanes)


def transposed(square: Sequence[Vector]) -> list[Vector]:
    """Each round interleaves the first half of the rows with the second."""
    rows, size = list(square), len(square)
    half = size // 2
    orders = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [rows[i].picked(order, rows[i + half]) for i in range(half) for order in orders]
    return rows


def vector_type(dtype: DType, lanes: int) -> str:
    return f"vector<{lanes}x{element_type(dtype)}>"


def _mask(count: Index, lanes: int) -> Vector:
    value, type = index_value(count), vector_type(ops.BOOL, lanes)
    return Vector(once((type, value), lambda: emit("vector.create_mask", [value], type)), ops.BOOL, lanes)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory. With a `count`, no element from that lane on is touched, and those lanes load as 0."""

    value: Value
    dtype: DType

    @staticmethod
    def on_stack(size: int, dtype: DType) -> Buffer:
        """Call it outside all loops. IREE allows a kernel 32 KiB in all."""
        type = f"memref<{size}x{element_type(_stored(dtype))}>"
        value = emit("memref.alloca", [], type, operandSegmentSizes="array<i32: 0, 0>", alignment="64 : i64")
        return Buffer(value, dtype)

    @property
    def stored(self) -> DType:
        return _stored(self.dtype)

    def load(self, at: Index, lanes: int, count: Index | None = None) -> Vector:
        place, zeros = [self.value, index_value(at)], Vector.full(0, self.stored, lanes)
        loaded = Variable(zeros)
        for part in _whole_or_part(count, lanes, [loaded]):
            name, masking = ("maskedload", [part.value, zeros.value]) if part else ("load", [])
            loaded.now = Vector(
                emit(f"vector.{name}", [*place, *masking], zeros.value.type), self.stored, lanes
            )
        return loaded.now.to(self.dtype)

    def store(self, at: Index, x: Vector, count: Index | None = None) -> None:
        place, value = [self.value, index_value(at)], x.to(self.stored).value
        for part in _whole_or_part(count, x.lanes, []):
            if part:
                record("vector.maskedstore", [*place, part.value, value])
            else:
                record("vector.store", [value, *place])

    def element(self, at: Index) -> Value:
        return emit("memref.load", [self.value, index_value(at)], element_type(self.stored))

    def index(self, at: Index) -> Int:
        return Int(emit("arith.index_cast", [self.element(at)], "index"))

    def spread(self, at: Index, lanes: int) -> Vector:
        """One element, in every lane."""
        return Vector.spread(self.element(at), self.stored, lanes).to(self.dtype)

    def unless(self, condition: Value, otherwise: Buffer) -> Buffer:
        """This buffer where the condition holds."""
        return Buffer(
            emit("arith.select", [condition, self.value, otherwise.value], self.value.type), self.dtype
        )


def _stored(dtype: DType) -> DType:
    return ops.I8 if dtype is ops.BOOL else dtype


def _whole_or_part(count: Index | None, lanes: int, carried: Sequence[Variable]) -> Iterator[Vector | None]:
    """The mask for each way to access `count` lanes; None for all."""
    if count is None or lanes == 1 or (isinstance(count, int) and count >= lanes):
        yield None
    elif machine().has_masks or isinstance(count, int):
        yield _mask(count, lanes)
    else:
        for is_whole in branches(holds(count, "ge", lanes), carried):
            yield None if is_whole else _mask(count, lanes)


class Variable:
    """A vector that a loop or a branch changes."""

    def __init__(self, first: Vector) -> None:
        self.now = first

    def hold(self, value: Value) -> None:
        self.now = Vector(value, self.now.dtype, self.now.lanes)


def loop(start: Index, stop: Index, step: Index = 1, carried: Sequence[Variable] = ()) -> Iterator[Int]:
    """`for i in loop(...)` records its body once. What that body assigns to must be `carried`."""
    operands = [*map(index_value, (start, stop, step)), *(each.now.value for each in carried)]
    types = [each.now.value.type for each in carried]
    with scope() as body:
        body.arguments = [Value(type) for type in ("index", *types)]
        _hold(carried, body.arguments[1:])
        yield Int(body.arguments[0])
        record("scf.yield", [each.now.value for each in carried])
    _hold(carried, record("scf.for", operands, types, regions=[body]))


def branches(condition: Value, carried: Sequence[Variable] = ()) -> Iterator[bool]:
    """`for holds in branches(...)` records its body twice: for where the condition holds, and for where not."""
    before, blocks = [each.now.value for each in carried], []
    for case in (True, False):
        _hold(carried, before)
        with scope() as block:
            yield case
            record("scf.yield", [each.now.value for each in carried])
        blocks.append(block)
    _hold(carried, record("scf.if", [condition], [value.type for value in before], regions=blocks))


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with scope() as then:
        yield
        record("scf.yield")
    with scope() as otherwise:
        record("scf.yield")
    record("scf.if", [condition], regions=[then, otherwise])


def _hold(carried: Sequence[Variable], values: Sequence[Value]) -> None:
    for each, value in zip(carried, values, strict=True):
        each.hold(value)
