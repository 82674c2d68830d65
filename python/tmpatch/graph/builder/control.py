"""Branches and loops that run with the model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import dim, trace
from tmpatch.graph.builder import aten, creation, elementwise, indexing, layout
from tmpatch.graph.builder.taped_control import (
    differentiable_choice,
    differentiable_loop,
    unrolled_by_count,
    unrolled_by_test,
)
from tmpatch.graph.builder.tensor import Tensor, type_text
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.dtype import BOOL, I64, DType
from tmpatch.graph.spelling import spellable
from tmpatch.graph.trace import Value

_DEPTH_TO_REMEMBER = 4
_Sizes = list[Size | None]
"""A shape, with None for a size that differs between branches or iterations."""


class Turn(NamedTuple):
    """One iteration of a loop, in a block that still lacks its terminator."""

    block: trace.Block
    number: Dim
    following: Sequence[Tensor]
    shapes: list[_Sizes]
    types: list[str]


@differentiable_choice
@spellable
def cond(
    condition: Tensor | Size, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of one branch. Where the condition is a constant, the other is not even traced."""
    flag = creation.as_tensor(condition, BOOL).reshape([])
    if flag.is_constant:
        return list(then() if flag.numpy() else otherwise())
    return branch(truth_of(flag), then, otherwise)


def branch(
    truth: Value,
    then: Callable[[], Sequence[Tensor]],
    otherwise: Callable[[], Sequence[Tensor]],
    finish: Callable[[Sequence[Tensor]], Sequence[Tensor]] = list,
) -> list[Tensor]:
    """A `prim.If`. `finish` is the last step of each branch."""
    with trace.scope() as first:
        left = list(then())
    with trace.scope() as second:
        right = list(otherwise())
    if len(left) != len(right):
        raise InvalidModel(f"one branch has {len(left)} results, and the other {len(right)}")
    shapes = [
        [None if size is None or first.owns(size) else size for size in _common(a.shape, a, b)]
        for a, b in zip(left, right)
    ]
    types = [_type(sizes, x.dtype) for sizes, x in zip(shapes, left)]
    for position, a in enumerate(left):
        # Where a branch computes the result anyway, the anchor is fused with that.
        block, results = (first, left) if _is_built_in(first, a) else (second, right)
        with trace.resume(block):
            results[position] = anchored(results[position])
    for block, results in ((first, left), (second, right)):
        with trace.resume(block):
            trace.record("torch.prim.If.yield", as_values(finish(results), types))
    return as_tensors(trace.record("torch.prim.If", [truth], types, regions=[first, second]), shapes, left)


def _is_built_in(block: trace.Block, x: Tensor) -> bool:
    with trace.resume(block):
        return x.known is None and x.value.op in block.ops


def anchored(x: Tensor) -> Tensor:
    """`x`, from an op that stays in this branch.

    If both branches' values fold to ones from outside, MLIR selects between them, which stock rejects for tensors.
    """
    zero = creation.opaque(0).to(x.dtype.storage)
    if 0 in x.shape:
        return aten.aten_results("broadcast_to", zero, list(x.shape), types=[(x.shape, x.dtype)])[0]
    held = x.relabel(x.shape, x.dtype.storage)
    return elementwise.where(creation.opaque(1) > 0, held, zero).relabel(x.shape, x.dtype)


@differentiable_loop(unrolled_by_count)
@spellable
def for_loop(count: Size, body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> list[Tensor]:
    """`state = body(i, *state)` for each i below `count`; i is a Dim."""
    if count == 0:
        return list(state)
    turn = trace_turn(body, state)
    always = aten.operand(True)
    return record_loop(turn, count, always, always, starting(state, turn))


@differentiable_loop(unrolled_by_test)
@spellable
def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]
) -> list[Tensor]:
    """`state = body(*state)` for as long as `condition(*state)` holds."""
    # Stock drops the exit test of a loop whose first test folds to true.
    enter = truth_of((creation.opaque(1) > 0) & condition(*state))
    turn = trace_turn(lambda _, *now: body(*now), state)
    with trace.resume(turn.block):
        again = truth_of(condition(*turn.following))
    return record_loop(turn, int(I64.highest), enter, again, starting(state, turn))


def record_loop(
    turn: Turn, count: Size | Value, enter: Value, again: Value, start: Sequence[Tensor]
) -> list[Tensor]:
    """Stock goes by `count` if the two conditions are the constant true, and by those otherwise."""
    with trace.resume(turn.block):
        trace.record("torch.prim.Loop.condition", [again, *as_values(turn.following, turn.types)])
    operands = [aten.operand(count), enter, *as_values(start, turn.types)]
    return as_tensors(
        trace.record("torch.prim.Loop", operands, turn.types, regions=[turn.block]), turn.shapes, start
    )


def starting(state: Sequence[Tensor], turn: Turn) -> list[Tensor]:
    return list(map(_hide_sizes, state, turn.shapes))


def lessons(topic: Hashable) -> dict[Any, Any]:
    """What the last trace of this node's loop found out, to be added to.

    A body is traced until its assumptions hold, and so is each loop in it, every time. Deep down, a loop therefore
    starts where it left off, which keeps the time from growing exponentially with the depth.
    """
    frame = trace.frame()
    if frame.depth < _DEPTH_TO_REMEMBER:
        return {}
    found: dict[Any, Any] = frame.memo.setdefault(
        (str(trace.current_block().location), frame.depth, topic), {}
    )
    return found


def checkpoint() -> Callable[[Size], bool]:
    """A test of whether a size is defined already, and so means the same outside a body that is traced later."""
    moment = dim.now()
    return lambda size: not isinstance(size, Dim) or size.born < moment


def _hide_sizes(x: Tensor, sizes: _Sizes) -> Tensor:
    """MLIR pushes a start value's static size into the loop, even where the body changes it."""
    for axis, (size, kept) in enumerate(zip(x.shape, sizes)):
        if kept is None and isinstance(size, int):
            x = indexing.take(x, creation.arange(creation.opaque(size).item()), axis)
    return x


def trace_turn(body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> Turn:
    """Trace the body again, with fewer sizes assumed, until it keeps all that are."""
    changing = lessons(tuple((x.rank, x.dtype) for x in state))
    shapes: list[_Sizes] = [
        [None if (position, axis) in changing else size for axis, size in enumerate(x.shape)]
        for position, x in enumerate(state)
    ]
    while True:
        types = [_type(sizes, x.dtype) for sizes, x in zip(shapes, state)]
        with trace.scope() as block:
            block.arguments = [Value(type) for type in (aten.INT, *types)]
            index = dim.leaf("item", (block.arguments[0],))
            following = body(index, *as_tensors(block.arguments[1:], shapes, state))
        if len(following) != len(state):
            raise InvalidModel(f"the loop carries {len(state)} values, but its body gives {len(following)}")
        kept = [_common(sizes, x, y) for sizes, x, y in zip(shapes, state, following)]
        if kept == shapes:
            return Turn(block, index, following, shapes, types)
        shapes = kept
        changing.update(
            {(i, axis): True for i, row in enumerate(kept) for axis, n in enumerate(row) if n is None}
        )


def _common(sizes: Sequence[Size | None], a: Tensor, b: Tensor) -> _Sizes:
    if a.dtype is not b.dtype:
        raise InvalidModel(f"a value is {a} on one path and {b} on another")
    if a.rank != b.rank:
        raise Unsupported(f"a value is {a} on one path and {b} on another, and MLIR needs one rank")
    return [size if size == other else None for size, other in zip(sizes, b.shape)]


def truth_of(flag: Tensor | Size) -> Value:
    if not isinstance(flag, Tensor):
        return aten.scalar_op("Bool.int", flag if isinstance(flag, Dim) else int(flag), type=aten.BOOL)
    return aten.scalar_op("Bool.Tensor", flag.reshape([]), type=aten.BOOL)


def _type(sizes: _Sizes, dtype: DType) -> str:
    return type_text(aten.fresh_shape(Value(""), sizes), dtype)


def as_values(tensors: Sequence[Tensor], types: list[str]) -> list[Value]:
    return [layout.cast_value(creation.unfoldable(x).value, type) for x, type in zip(tensors, types)]


def as_tensors(values: Sequence[Value], shapes: list[_Sizes], like: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(aten.fresh_shape(v, sizes), x.dtype, v) for v, sizes, x in zip(values, shapes, like)]
