"""Sequences and optionals inside a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, Dim, DType, Graph, InvalidModel, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.containers import (
    ONE_RANK,
    Listed,
    Maybe,
    Mixed,
    Packed,
    as_vectors,
    has_one_rank,
    mixed,
    packed,
)
from tmpatch_passes.lib.loops import control_flow_family, iterate

rules = control_flow_family()

# Longer sequences are packed, so that the IR does not grow with a tensor's size.
_LONGEST_LISTED = 16


def _sequence(x: Any, item: Tensor | None = None) -> Listed | Packed | Mixed:
    if not isinstance(x, Listed | Packed | Mixed):
        raise InvalidModel(f"it needs a sequence, but is given {x}")
    if item is not None and x.dtype not in (None, item.dtype):
        raise InvalidModel(f"a sequence of {x.dtype} cannot hold {item}")
    return x


def _index(position: Tensor | None, length: Size, last: Size) -> Size:
    """A position from the front, at most `last`, which is also the default."""
    index = last if position is None else position.item()
    if position is not None:
        index = index + length * (index < 0)
    ops.require((index >= 0) & (index <= last), "the position is out of range for the sequence")
    return index


@rules.rule("SequenceEmpty", 11)
def sequence_empty(*, dtype: int | None) -> Listed:
    return Listed((), ops.F32 if dtype is None else DType.from_onnx(dtype))


@rules.rule("SequenceConstruct", 11)
def sequence_construct(*items: Tensor) -> Listed:
    if any(item is None for item in items):
        raise InvalidModel("one of its inputs is absent")
    return Listed(items, items[0].dtype)


@rules.rule("SequenceLength", 11)
def sequence_length(sequence: Any) -> Tensor:
    return ops.constant(_sequence(sequence).length)


@rules.rule("SequenceAt", 11)
def sequence_at(sequence: Any, position: Tensor, *, outputs: Sequence[Declared]) -> Tensor:
    length = _sequence(sequence).length
    return _at(sequence, _index(position, length, length - 1), outputs[0].rank)


def _at(sequence: Listed | Packed | Mixed, index: Size, declared_rank: int | None) -> Tensor:
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    if isinstance(sequence, Mixed) or not has_one_rank(sequence):
        return mixed(sequence).at(index, declared_rank)
    return packed(sequence).at(index)


@rules.rule("SequenceInsert", 11)
def sequence_insert(sequence: Any, item: Tensor, position: Tensor | None = None) -> Any:
    length = _sequence(sequence, item).length
    index = _index(position, length, length)
    if isinstance(sequence, Listed) and (isinstance(index, int) or not sequence.items):
        at = index if isinstance(index, int) else 0
        return Listed((*sequence.items[:at], item, *sequence.items[at:]), item.dtype)
    if not has_one_rank(sequence, Listed((item,), item.dtype)):
        flat = mixed(sequence)
        pairs = zip((flat.elements, flat.shapes), as_vectors(item))
        return Mixed(*(sequence_insert(vectors, vector, position) for vectors, vector in pairs))
    longer = packed(sequence).appended(item)
    if position is None:
        return longer
    k = ops.arange(length + 1)
    return longer.picked(ops.where(ops.equal(k, index), length, k - (k > index).to(ops.I64)), length + 1)


@rules.rule("SequenceErase", 11)
def sequence_erase(sequence: Any, position: Tensor | None = None) -> Any:
    length = _sequence(sequence).length
    index = _index(position, length, length - 1)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.with_parts([*sequence.items[:index], *sequence.items[index + 1 :]])
    if not has_one_rank(sequence):
        flat = mixed(sequence)
        return Mixed(sequence_erase(flat.elements, position), sequence_erase(flat.shapes, position))
    k = ops.arange(length)
    return packed(sequence).picked(ops.minimum(k + (k >= index).to(ops.I64), length - 1), length - 1)


@rules.rule("SplitToSequence", (11, 24))
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> Listed | Packed:
    axis = x.axis(axis)
    size = x.shape[axis]
    if split is None:
        rows = ops.moveaxis(x, axis, 0)
        return Packed(ops.expand_dims(rows, axis + 1) if keepdims else rows, ops.constant(size), {})
    if split.rank > 1:
        raise InvalidModel(f"split must be a scalar or a vector, but is {split}")
    if split.rank == 0:
        return _split_evenly(x, axis, split.item())
    count = split.shape[0]
    if isinstance(count, int) and count <= _LONGEST_LISTED:
        return _split_listed(x, axis, split.ints())
    sizes = split.to(ops.I64)
    ops.require(ops.equal(sizes.sum().item(), size), "split does not add up to the size of the axis")
    starts, widest = ops.cumsum(sizes, 0) - sizes, ops.maximum(sizes.max().item(), 0)
    rows = ops.take(x, ops.clip(starts[:, None] + ops.arange(widest), 0, size - 1), axis)
    return Packed(ops.moveaxis(rows, axis, 0), ops.constant(count), {axis: sizes})


def _split_listed(x: Tensor, axis: int, sizes: list[Size]) -> Listed:
    fits = ops.equal(sum(sizes), x.shape[axis]) & ops.product(size >= 0 for size in sizes)
    ops.require(fits, "split does not add up to the size of the axis")
    pieces = (ops.narrow(x, axis, sum(sizes[:k]), ops.maximum(size, 0)) for k, size in enumerate(sizes))
    return Listed(tuple(pieces), x.dtype)


def _split_evenly(x: Tensor, axis: int, chunk: Size) -> Listed | Packed:
    ops.require(chunk > 0, "split must be positive")
    size, chunk = x.shape[axis], ops.maximum(chunk, 1)
    count = (size + chunk - 1) // chunk
    if isinstance(count, int) and count <= _LONGEST_LISTED:
        return _split_listed(x, axis, [ops.minimum(chunk, size - k * chunk) for k in range(count)])
    extents = {}
    if count * chunk != size:
        extents[axis] = ops.minimum(size - ops.arange(count) * chunk, chunk)
        chunk = ops.minimum(chunk, size) if isinstance(chunk, Dim) or chunk > _LONGEST_LISTED else chunk
        x = ops.pad(x, [(0, count * chunk - size), *[(0, 0)] * (x.rank - axis - 1)])
    rows = x.reshape([*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]])
    return Packed(ops.moveaxis(rows, axis, 0), ops.constant(count), extents)


@rules.rule("ConcatFromSequence", 11)
def concat_from_sequence(sequence: Any, *, axis: int, new_axis: int) -> Tensor:
    length = _sequence(sequence).length
    ops.require(length > 0, "the sequence is empty")
    if isinstance(sequence, Listed):
        return (ops.stack if new_axis else ops.concat)(sequence.items, axis)
    if isinstance(sequence, Mixed):
        raise Unsupported(ONE_RANK)
    if new_axis:
        return ops.moveaxis(sequence.stacked(length), 0, axis)
    axis = sequence.rows[0].axis(axis)
    whole = sequence.stacked(length)
    before, (widest, *after) = whole.shape[1 : axis + 1], whole.shape[axis + 1 :]
    if axis not in sequence.extents:
        return ops.moveaxis(whole, 0, axis).reshape([*before, length * widest, *after])
    sizes = ops.narrow(sequence.extents[axis], 0, 0, length)
    starts, total = ops.cumsum(sizes, 0) - sizes, ops.maximum(sizes.sum().item(), 0)

    def write(i: Size, joined: Tensor) -> list[Tensor]:
        """Each row's padding is overwritten by the next row."""
        return [ops.update_slice(joined, whole[i], axis, starts[i].item())]

    (joined,) = ops.for_loop(length, write, [ops.full([*before, total + widest, *after], 0, whole.dtype)])
    return ops.narrow(joined, axis, 0, total)


@rules.rule("SequenceMap", 17)
def sequence_map(
    first: Any, *others: Any, body: Graph, outputs: Sequence[Declared]
) -> Sequence[Listed | Packed]:
    length, inputs = _sequence(first).length, [first, *others]
    if len(body.outputs) != len(outputs):
        raise InvalidModel(f"its body has {len(body.outputs)} outputs, but must have {len(outputs)}")
    if len(body.inputs) != len(inputs):
        raise InvalidModel(f"its body has {len(body.inputs)} inputs, but must have {len(inputs)}")
    for x in others:
        if not isinstance(x, Tensor):
            ops.require(ops.equal(_sequence(x).length, length), "the sequences differ in length")

    def apply(i: Size, operands: Sequence[Any]) -> list[Tensor]:
        pairs = zip(operands, body.inputs)
        results = body(*(x if isinstance(x, Tensor) else _at(x, i, declared.rank) for x, declared in pairs))
        if not all(isinstance(result, Tensor) for result in results):
            raise InvalidModel("its body must give tensors")
        return results

    if length == 0:
        return [Listed((), declared.dtype) for declared in body.outputs]
    if isinstance(first, Listed):
        columns = zip(*(apply(i, inputs) for i in range(first.length)))
        return [Listed(items, items[0].dtype) for items in columns]
    inputs = [x if isinstance(x, Tensor | Mixed) else packed(x) for x in inputs]
    mapped = iterate(length, None, lambda i, _: (None, [], apply(i, inputs)), [])[1]
    return [Packed(each.rows, ops.constant(length), each.extents) for each in mapped]


@rules.rule("Optional", (15, 28))
def optional(value: Any = None, *, type: Declared | None) -> Any:
    if value is None and type is None:
        raise InvalidModel("it needs an input or a type")
    return Maybe(ops.constant(False), None) if value is None else value


@rules.rule("OptionalHasElement", (15, 18, 28))
def optional_has_element(x: Any = None) -> Tensor:
    return x.is_present if isinstance(x, Maybe) else ops.constant(x is not None)


@rules.rule("OptionalGetElement", (15, 18, 28))
def optional_get_element(x: Any) -> Any:
    if not isinstance(x, Maybe):
        return x
    ops.require(x.value is not None and x.is_present.item(), "the optional is empty")
    return x.value
