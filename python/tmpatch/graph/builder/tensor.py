"""The values that rules compute with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import dim, trace
from tmpatch.graph.dim import Dim, Shape, Size
from tmpatch.graph.dtype import I64, DType
from tmpatch.graph.trace import Value

# Enough for any shape, pads or axes vector. Larger results are left to the compiler.
FOLD_LIMIT = 32
# A larger constant is loaded anew each time, so that no copy of a weight lingers.
_MOST_REMEMBERED = 1 << 16

Axes: TypeAlias = int | Sequence[int] | None


def type_text(shape: Sequence[Size], dtype: DType) -> str:
    sizes = ",".join(["?" if isinstance(size, Dim) else str(size) for size in shape])
    return f"!torch.vtensor<[{sizes}],{dtype.storage.mlir}>"


class Tensor:
    """An immutable tensor of known rank and element type, with NumPy's operators and broadcasting.

    `==` compares elements, but as a Python condition it is identity.
    Integer `/` truncates, while `//` and `%` round down.
    """

    __slots__ = ("_elements", "_source", "dtype", "history", "is_literal", "origin", "shape")
    __array_ufunc__ = None

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        source: Value | Callable[[], Value],
        elements: np.ndarray | Callable[[], np.ndarray] | None = None,
        is_literal: bool = False,
        origin: object = None,
        history: Any = None,
    ) -> None:
        self.shape, self.dtype, self.is_literal = shape, dtype, is_literal
        self._source, self._elements = source, elements
        # Shared by the tensors that share these elements, so that a read of any of them is noticed.
        self.origin = origin or (elements is not None and object())
        self.history = history
        """The step on the tape that gives it, if it follows from the variable of a gradient."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dim.product(self.shape)

    @property
    def is_static(self) -> bool:
        return Dim not in map(type, self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether `numpy()` works."""
        elements = self._elements
        return elements is not None and (callable(elements) or elements.dtype != object)

    def numpy(self) -> np.ndarray:
        """The elements of a constant. Raises Unsupported for any other tensor."""
        if not self.is_constant:
            raise Unsupported(f"its {self} operand must be a constant, but is known only at run time")
        trace.note_read(self.origin, by_rule=True)
        return self.load()

    def ints(self) -> list[Size]:
        """The elements of a short integer tensor, each an int or, if known only at run time, a Dim."""
        if self._elements is None:
            return self._ints_at_run_time()
        trace.note_read(self.origin, by_rule=True)
        return [x if isinstance(x, Dim) else int(x) for x in self.load().flat]

    def item(self) -> Size:
        """The one element of an integer tensor."""
        if isinstance(self.size, int) and self.size != 1:
            raise InvalidModel(f"an operand must have one element, but is {self}")
        return self.reshape([]).ints()[0]

    def axis(self, axis: int) -> int:
        """`axis`, checked and counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise InvalidModel(f"axis {axis} is out of range for {self}")
        return int(axis) % self.rank

    def widen(self) -> Tensor:
        """This tensor in the type to compute in."""
        return self.to(self.dtype.accumulator)

    def __iter__(self) -> Any:
        raise TypeError("a Tensor is not iterable; use ints() or index it")

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value; use `is None`, ops.where or ops.cond")

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    if TYPE_CHECKING:  # These are built on the other modules here, so `operators` supplies them.

        def to(self, dtype: DType) -> Tensor:
            """Convert as C does. To a float of under 16 bits, the values must be exact in it already."""

        def reshape(self, shape: Sequence[Size]) -> Tensor:
            """One size may be -1."""

        def transpose(self, permutation: Sequence[int]) -> Tensor: ...
        def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor: ...
        def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor: ...
        def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor: ...
        def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor: ...
        def _ints_at_run_time(self) -> list[Size]: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __matmul__(self, other: Tensor) -> Tensor: ...
        def __neg__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __add__(self, other: Operand) -> Tensor: ...
        def __radd__(self, other: Operand) -> Tensor: ...
        def __sub__(self, other: Operand) -> Tensor: ...
        def __rsub__(self, other: Operand) -> Tensor: ...
        def __mul__(self, other: Operand) -> Tensor: ...
        def __rmul__(self, other: Operand) -> Tensor: ...
        def __truediv__(self, other: Operand) -> Tensor: ...
        def __rtruediv__(self, other: Operand) -> Tensor: ...
        def __floordiv__(self, other: Operand) -> Tensor: ...
        def __mod__(self, other: Operand) -> Tensor: ...
        def __pow__(self, other: Operand) -> Tensor: ...
        def __and__(self, other: Operand) -> Tensor: ...
        def __or__(self, other: Operand) -> Tensor: ...
        def __xor__(self, other: Operand) -> Tensor: ...
        def __rand__(self, other: Operand) -> Tensor: ...
        def __ror__(self, other: Operand) -> Tensor: ...
        def __rxor__(self, other: Operand) -> Tensor: ...
        def __lshift__(self, other: Operand) -> Tensor: ...
        def __rshift__(self, other: Operand) -> Tensor: ...
        def __lt__(self, other: Operand) -> Tensor: ...
        def __le__(self, other: Operand) -> Tensor: ...
        def __gt__(self, other: Operand) -> Tensor: ...
        def __ge__(self, other: Operand) -> Tensor: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __hash__(self) -> int: ...

    # The rest is for the builder and the driver.

    @property
    def value(self) -> Value:
        source = self._source
        return source if isinstance(source, Value) else trace.once(self, source)

    @property
    def known(self) -> np.ndarray | None:
        """The elements, where they are few and known, if only as Dims."""
        if self._elements is None or dim.bounds(self.size)[1] > FOLD_LIMIT:
            return None
        return self.load()

    @property
    def holds_sizes(self) -> bool:
        """Whether its elements are known only as Dims."""
        return self._elements is not None and not self.is_constant

    @property
    def form(self) -> Hashable:
        """All that a rule can learn of this tensor without reading a constant."""
        if self._elements is None:
            return _with_bounds(self.shape), self.dtype, self.history is None
        elements = self.is_constant or _with_bounds(self.load().flat)
        return self.shape, self.dtype, self.is_literal, elements

    @property
    def was_inspected(self) -> bool:
        """Whether the running rule has asked for the elements."""
        return trace.frame().reads.get(self.origin, False)

    def held(self) -> Tensor:
        """This tensor with its value built, so that it means the same in any later scope."""
        return self if isinstance(self._source, Value) else self.held_in(self.value)

    def held_in(self, value: Value) -> Tensor:
        return Tensor(self.shape, self.dtype, value, self._elements, self.is_literal, None, self.history)

    def with_history(self, history: Any) -> Tensor:
        return Tensor(
            self.shape, self.dtype, self._source, self._elements, self.is_literal, self.origin, history
        )

    def relabel(self, shape: Shape, dtype: DType) -> Tensor:
        """The same value, under a shape and type that have the same MLIR spelling."""
        return Tensor(shape, dtype, self._source, self._elements, self.is_literal, self.origin, self.history)

    def rebind(self, value: Value, shape: Shape, inside: trace.Block, is_literal: bool) -> Tensor:
        """What is known of this tensor, outside the block that made it, where `value` holds it."""
        elements = self._elements
        if (
            isinstance(elements, np.ndarray)
            and elements.dtype == object
            and any(map(inside.owns, elements.flat))
        ):
            elements = self._with_elements_read_back(Tensor(shape, self.dtype, value), inside)
        return Tensor(shape, self.dtype, value, elements, is_literal, self.origin, self.history)

    def _with_elements_read_back(self, held: Tensor, inside: trace.Block) -> np.ndarray | None:
        """One size that only a run shows must not hide the others in its shape."""
        elements = self.load().copy()
        lost = [index for index, x in enumerate(elements.flat) if inside.owns(x)]
        if self.dtype is not I64 or len(lost) == elements.size:
            return None
        held.value.is_measured |= bool(lost)
        for index in lost:
            elements.flat[index] = dim.leaf("element", (held, index), int(I64.lowest), int(I64.highest))
        return elements

    def load(self) -> np.ndarray:
        trace.note_read(self.origin, by_rule=False)
        elements = self._elements() if callable(self._elements) else self._elements
        assert elements is not None
        if elements.size <= _MOST_REMEMBERED:
            self._elements = elements
        return elements


def _with_bounds(sizes: Iterable[Size]) -> Hashable:
    """One formula can be known not to be negative in one place, such as a branch, and not in another."""
    return tuple([(size, size.low) if isinstance(size, Dim) else size for size in sizes])


class Composite:
    """A value that is no tensor, such as a sequence. It exists only while rules run, as the tensors in it."""

    @property
    def parts(self) -> Sequence[Tensor]:
        raise NotImplementedError

    def with_parts(self, parts: Sequence[Tensor]) -> Composite:
        raise NotImplementedError


Operand: TypeAlias = Tensor | Dim | int | float | bool
