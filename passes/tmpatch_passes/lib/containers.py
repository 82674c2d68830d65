"""Sequences and optionals, as the tensors that stand for them while rules run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tmpatch import Composite, DType, InvalidModel, Size, Tensor, Unsupported, ops

ONE_RANK = (
    "a sequence that is read at run time needs items of one rank; "
    "if it is an input that states none, give its items' shape with --input-shape"
)


@dataclass(frozen=True, eq=False, repr=False)
class Listed(Composite):
    """A sequence whose length is static. Only an empty one can lack a `dtype`."""

    items: tuple[Tensor, ...]
    dtype: DType | None

    @property
    def parts(self) -> Sequence[Tensor]:
        return self.items

    def with_parts(self, parts: Sequence[Tensor]) -> Listed:
        return Listed(tuple(parts), self.dtype)

    @property
    def length(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        shown = [*map(repr, self.items[:4]), *["..."] * (self.length > 4)]
        return f"sequence({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class Packed(Composite):
    """A sequence of any length: the first `count` rows of `rows`, which may have room for more.

    Where the items differ along an axis, the rows are padded there, and `extents` has each item's own size.
    """

    rows: Tensor
    count: Tensor
    extents: dict[int, Tensor]

    @property
    def parts(self) -> Sequence[Tensor]:
        return [self.rows, self.count, *self.extents.values()]

    def with_parts(self, parts: Sequence[Tensor]) -> Packed:
        return Packed(parts[0], parts[1], dict(zip(self.extents, parts[2:])))

    @property
    def dtype(self) -> DType:
        return self.rows.dtype

    @property
    def length(self) -> Size:
        return ops.maximum(self.count.item(), 0)

    @property
    def item_shape(self) -> list[Size | None]:
        return [None if axis in self.extents else size for axis, size in enumerate(self.rows.shape[1:])]

    def __repr__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.item_shape)
        return f"sequence({self.dtype}[{sizes}], ...)"

    def at(self, index: Size) -> Tensor:
        item = self.rows[index]
        for axis, sizes in self.extents.items():
            item = ops.narrow(item, axis, 0, ops.maximum(sizes[index].item(), 0))
        return item

    def stacked(self, length: Size) -> Tensor:
        """The items along a new first axis. They must all have one shape."""
        whole = ops.narrow(self.rows, 0, 0, length)
        for axis, sizes in self.extents.items():
            whole = ops.narrow(whole, axis + 1, 0, ops.maximum(sizes.max().item(), 0))
        return whole

    def ragged(self, axes: Sequence[int]) -> Packed:
        """The same sequence, with extents for these axes too."""
        room, *shape = self.rows.shape
        added = {axis: ops.full([room], shape[axis], ops.I64) for axis in axes}
        return replace(self, extents=dict(sorted((added | self.extents).items())))

    def put(self, index: Size, item: Tensor) -> Packed:
        """With `item` in a row that is there already, and as its last."""
        shape = common_shape([self.item_shape, item.shape])
        held = self.ragged([axis for axis, size in enumerate(shape) if size is None])
        widest = [ops.maximum(a, b) for a, b in zip(held.rows.shape[1:], item.shape)]
        rows = _grown(held.rows, [held.rows.shape[0], *widest])
        extents = {
            axis: ops.update_slice(sizes, ops.constant([item.shape[axis]]), 0, index)
            for axis, sizes in held.extents.items()
        }
        rows = ops.update_slice(rows, _padded(item, widest)[None], 0, index)
        return Packed(ops.with_shape(rows, [rows.shape[0], *widest]), ops.constant(index + 1), extents)

    def appended(self, item: Tensor) -> Packed:
        """Room is doubled when it runs out, so that a loop copies each item only a few times."""
        length, room = self.length, self.rows.shape[0]
        tables = [self.rows, *self.extents.values()]
        rows, *extents = ops.cond(
            length < room, lambda: tables, lambda: [_padded(x, [2 * room + 1, *x.shape[1:]]) for x in tables]
        )
        return self.with_parts([rows, self.count, *extents]).put(length, item)

    def picked(self, indices: Tensor, length: Size) -> Packed:
        rows, *extents = (ops.take(x, indices) for x in (self.rows, *self.extents.values()))
        return self.with_parts([rows, ops.constant(length), *extents])


@dataclass(frozen=True, eq=False, repr=False)
class Mixed(Composite):
    """A sequence whose items have no common rank that is known: two ragged sequences of vectors.

    A shape may end in any number of -1, which are no axes.
    """

    elements: Packed
    shapes: Packed

    @property
    def parts(self) -> Sequence[Tensor]:
        return [*self.elements.parts, *self.shapes.parts]

    def with_parts(self, parts: Sequence[Tensor]) -> Mixed:
        half = len(parts) // 2
        return Mixed(self.elements.with_parts(parts[:half]), self.shapes.with_parts(parts[half:]))

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def length(self) -> Size:
        return self.elements.length

    def __repr__(self) -> str:
        return f"sequence({self.dtype} of any rank, ...)"

    def at(self, index: Size, rank: int | None) -> Tensor:
        """`rank` is the one that the model declares for the item."""
        if rank is None:
            raise Unsupported(ONE_RANK)
        sizes = self.shapes.at(index)
        ops.require(ops.equal((sizes >= 0).to(ops.I64).sum().item(), rank), "an item has an undeclared rank")
        shape = [ops.maximum(sizes[axis].item(), 0) for axis in range(rank)]
        elements = self.elements.at(index)
        ops.require(ops.product(shape) <= elements.shape[0], "an item is longer than its row")
        return ops.narrow(elements, 0, 0, ops.product(shape)).reshape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class Maybe(Composite):
    """An optional that may be empty; without a `value`, it is. One that is surely present is just its value."""

    is_present: Tensor
    value: Tensor | Listed | Packed | Mixed | None

    @property
    def parts(self) -> Sequence[Tensor]:
        return [self.is_present, *parts_of(self.value)]

    def with_parts(self, parts: Sequence[Tensor]) -> Maybe:
        value = self.value
        if isinstance(value, Tensor):
            return Maybe(parts[0], parts[1])
        return Maybe(parts[0], value and value.with_parts(parts[1:]))

    def __repr__(self) -> str:
        return f"optional({'' if self.value is None else self.value})"


def parts_of(value: Tensor | Composite | None) -> Sequence[Tensor]:
    return [] if value is None else [value] if isinstance(value, Tensor) else value.parts


def common_shape(shapes: Sequence[Sequence[Size | None]]) -> list[Size | None]:
    """None for each axis on which they are not provably equal."""
    if len({len(shape) for shape in shapes}) > 1:
        raise Unsupported(ONE_RANK)
    return [sizes[0] if sizes.count(sizes[0]) == len(sizes) else None for sizes in zip(*shapes)]


def empty(dtype: DType, item_shape: Sequence[Size | None], room: Size = 1) -> Packed:
    rows = ops.full([room, *(1 if size is None else size for size in item_shape)], 0, dtype)
    extents = {axis: ops.full([room], 0, ops.I64) for axis, size in enumerate(item_shape) if size is None}
    return Packed(rows, ops.constant(0), extents)


def packed(sequence: Listed | Packed) -> Packed:
    if isinstance(sequence, Packed):
        return sequence
    if not sequence.items:
        raise InvalidModel("the sequence is empty")
    shapes = [item.shape for item in sequence.items]
    extents = {
        axis: ops.constant([shape[axis] for shape in shapes])
        for axis, size in enumerate(common_shape(shapes))
        if size is None
    }
    widest = [functools.reduce(ops.maximum, sizes) for sizes in zip(*shapes)]
    rows = ops.stack([_padded(item, widest) for item in sequence.items])
    return Packed(rows, ops.constant(sequence.length), extents)


def has_one_rank(*sequences: Listed | Packed | Mixed) -> bool:
    if any(isinstance(each, Mixed) for each in sequences):
        return False
    ranks = {each.rows.rank - 1 for each in sequences if isinstance(each, Packed)}
    return len(ranks | {x.rank for each in sequences if isinstance(each, Listed) for x in each.items}) <= 1


def as_vectors(item: Tensor) -> tuple[Tensor, Tensor]:
    """Its elements and its shape, as a `Mixed` holds them."""
    return item.reshape([item.size]), ops.constant([*item.shape] or [-1])


def mixed(sequence: Listed | Packed | Mixed) -> Mixed:
    if isinstance(sequence, Mixed):
        return sequence
    if isinstance(sequence, Packed):
        return _flattened(sequence)
    if not sequence.items:
        return Mixed(empty(sequence.dtype or ops.F32, [None]), empty(ops.I64, [None]))
    columns = zip(*map(as_vectors, sequence.items))
    return Mixed(*(packed(Listed(vectors, vectors[0].dtype)).ragged([0]) for vectors in columns))


def _flattened(sequence: Packed) -> Mixed:
    room, *widest = sequence.rows.shape
    sizes = list(sequence.ragged(range(len(widest))).extents.values())
    shape = [room, ops.product(widest)]
    if sequence.extents.keys() <= {0}:
        rows = sequence.rows.reshape(shape)
    else:
        rest, indices = ops.iota(shape, 1), list[Tensor]()
        for size in reversed(sizes):
            divisor = ops.maximum(size, 1)[:, None]
            indices.insert(0, rest - rest / divisor * divisor)
            rest = rest / divisor
        rows = ops.gather(sequence.rows, [ops.iota(shape, 0), *indices])
    shapes = ops.stack(sizes, 1) if sizes else ops.full([room, 1], -1, ops.I64)
    return Mixed(*(Packed(table, sequence.count, {}).ragged([0]) for table in (rows, shapes)))


def _padded(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return ops.with_shape(ops.pad(x, [(0, new - old) for old, new in zip(x.shape, shape)]), shape)


def _grown(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """As `_padded`, without a copy where the shape turns out to be the same."""
    lacks = sum(new - old for old, new in zip(x.shape, shape))
    return ops.with_shape(ops.cond(lacks > 0, lambda: [_padded(x, shape)], lambda: [x])[0], shape)
