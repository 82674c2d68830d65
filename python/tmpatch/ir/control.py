"""Branches and loops that run with the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.ir import aten, creation, dim, elementwise, indexing, layout, trace
from tmpatch.ir.dim import Dim, Size
from tmpatch.ir.dtype import BOOL, I64, DType
from tmpatch.ir.tensor import Tensor, type_text
from tmpatch.ir.trace import Value

_ALIGNMENT_BITS = 512
_Sizes = list[Size | None]
"""A shape, with None for a size that differs between branches or iterations."""


class _Turn(NamedTuple):
    """One iteration of a loop, in a block that still lacks its terminator."""

    block: trace.Block
    number: Dim
    following: Sequence[Tensor]
    shapes: list[_Sizes]
    types: list[str]


def cond(
    condition: Tensor | Size, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of one branch. Where the condition is a constant, the other is not even traced."""
    flag = creation.as_tensor(condition, BOOL).reshape([])
    if flag.is_constant:
        return list(then() if flag.numpy() else otherwise())
    return _branch(_truth(flag), then, otherwise, _fenced)


def _branch(
    truth: Value,
    then: Callable[[], Sequence[Tensor]],
    otherwise: Callable[[], Sequence[Tensor]],
    finish: Callable[[Sequence[Tensor]], Sequence[Tensor]] = list,
) -> list[Tensor]:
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
            results[position] = _anchored(results[position])
    for block, results in ((first, left), (second, right)):
        with trace.resume(block):
            trace.record("torch.prim.If.yield", _values(finish(results), types))
    return _tensors(trace.record("torch.prim.If", [truth], types, regions=[first, second]), shapes, left)


def _is_built_in(block: trace.Block, x: Tensor) -> bool:
    with trace.resume(block):
        return x.known is None and x.value.op in block.ops


def _anchored(x: Tensor) -> Tensor:
    """`x`, from an op that stays in this branch.

    If both branches' values fold to ones from outside, MLIR selects between them, which stock rejects for tensors.
    """
    zero = creation.opaque(0).to(x.dtype.storage)
    if 0 in x.shape:
        return aten.aten_results("broadcast_to", zero, list(x.shape), types=[(x.shape, x.dtype)])[0]
    held = x.relabel(x.shape, x.dtype.storage)
    return elementwise.where(creation.opaque(1) > 0, held, zero).relabel(x.shape, x.dtype)


def for_loop(count: Size, body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> list[Tensor]:
    """`state = body(i, *state)` for each i below `count`; i is a Dim."""
    if count == 0:
        return list(state)
    turn = _trace_turn(body, state)
    changes_shape = any(None in sizes for sizes in turn.shapes)
    if changes_shape or _has_dynamic_flow(turn.block) or not all(map(_needs_no_padding, state)):
        # IREE follows shapes through `scf.while`. Through `scf.for` it fails, or silently keeps the first.
        return _while(turn, state, lambda i, _: i < count)
    always = aten.operand(True)
    with trace.resume(turn.block):
        trace.record("torch.prim.Loop.condition", [always, *_values(turn.following, turn.types)])
    operands = [aten.operand(count), always, *_values(_entering(state), turn.types)]
    return _tensors(
        trace.record("torch.prim.Loop", operands, turn.types, regions=[turn.block]), turn.shapes, state
    )


def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]
) -> list[Tensor]:
    """`state = body(*state)` for as long as `condition(*state)` holds."""
    return _while(_trace_turn(lambda _, *now: body(*now), state), state, lambda _, now: condition(*now))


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


def _trace_turn(body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> _Turn:
    """Trace the body again, with fewer sizes assumed, until it keeps all that are."""
    shapes: list[_Sizes] = [list(x.shape) for x in state]
    while True:
        types = [_type(sizes, x.dtype) for sizes, x in zip(shapes, state)]
        with trace.scope() as block:
            block.arguments = [Value(type) for type in (aten.INT, *types)]
            index = dim.leaf("item", (block.arguments[0],))
            following = body(index, *_tensors(block.arguments[1:], shapes, state))
        if len(following) != len(state):
            raise InvalidModel(f"the loop carries {len(state)} values, but its body gives {len(following)}")
        kept = [_common(sizes, x, y) for sizes, x, y in zip(shapes, state, following)]
        if kept == shapes:
            return _Turn(block, index, following, shapes, types)
        shapes = kept


def _has_dynamic_flow(block: trace.Block) -> bool:
    """Whether a tensor of dynamic shape leaves a branch or a loop in this block."""
    return any(
        any("?" in value.type for value in op.results) or any(map(_has_dynamic_flow, op.regions))
        for op in block.ops
        if op.regions
    )


def _while(
    turn: _Turn, state: Sequence[Tensor], goes_on: Callable[[Size, Sequence[Tensor]], Tensor | Size]
) -> list[Tensor]:
    """Beside the state, the loop carries its condition and the number of the iteration.

    IREE crashes on an `scf.while` whose results do not line up with its operands, the first of which is the
    condition. So that is a result too, and is read afterwards to keep it one. They also fall out of line when
    IREE rotates a loop to hoist something, so the body is in a branch that is always taken. The condition leaves
    that branch as an integer: where a jump passes both 32 and 64 bits, IREE's VM can overwrite one with the other.
    """
    # These tests compare tensors: with integers read from a constant, IREE's hoisting gives wrong results.
    one, first = creation.opaque(1), goes_on(0, state)
    # Stock drops the exit test of a loop whose first test folds to true.
    enter = _truth((one > 0) & creation.as_tensor(first, BOOL))
    always = _truth(one < 2 + _depth(turn.block))
    start = _entering(list(map(_hide_sizes, state, turn.shapes)))
    with trace.resume(turn.block):
        again = aten.scalar_op("Int.bool", _truth(goes_on(turn.number + 1, turn.following)))
        following = _fenced(turn.following)
        trace.record("torch.prim.If.yield", [again, *_values(following, turn.types)])
    with trace.scope() as body:
        body.arguments, turn.block.arguments = [Value(aten.INT), Value(aten.BOOL), *turn.block.arguments], []
        with trace.scope() as idle:
            kept = list(map(_anchored, _tensors(body.arguments[3:], turn.shapes, state)))
            trace.record("torch.prim.If.yield", [aten.operand(0), *_values(kept, turn.types)])
        again, *values = trace.record(
            "torch.prim.If", [always], [aten.INT, *turn.types], regions=[turn.block, idle]
        )
        again = aten.scalar_op("Bool.int", again, type=aten.BOOL)
        trace.record("torch.prim.Loop.condition", [again, again, aten.operand(turn.number + 1), *values])
    operands = [aten.operand(int(I64.highest)), enter, enter, aten.operand(0), *_values(start, turn.types)]
    going, _, *last = trace.record(
        "torch.prim.Loop", operands, [aten.BOOL, aten.INT, *turn.types], regions=[body]
    )
    aten.require(dim.leaf("item", (aten.scalar_op("Int.bool", going),)) < 1, "a loop ended too soon")
    return _tensors(last, turn.shapes, state)


def _depth(block: trace.Block) -> int:
    """Tells a loop's test from that of one round it, which would decide it."""
    return 0 if block.parent is None else 1 + _depth(block.parent)


def _fenced(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each dynamic tensor in a buffer of its own, by a copy in a branch that no folder merges with another.

    IREE packs tensors into shared buffers. Where paths join, it overlooks an offset that has dynamic padding.
    """

    def copy(x: Tensor, position: int) -> Tensor:
        always = _truth(creation.opaque(1) > -position)
        return _branch(always, lambda: [_anchored(x)], lambda: [x])[0]

    return [x if x.is_static else copy(x, position) for position, x in enumerate(tensors)]


def _entering(state: Sequence[Tensor]) -> list[Tensor]:
    """A loop's first state. IREE cannot schedule a dynamic fill that flows straight into a branch."""
    return _fenced([x if x.is_static else _anchored(x) for x in state])


def _needs_no_padding(x: Tensor) -> bool:
    row = math.prod(size for size in x.shape if isinstance(size, int))
    return x.is_static or row * x.dtype.storage.bits % _ALIGNMENT_BITS == 0


def _common(sizes: Sequence[Size | None], a: Tensor, b: Tensor) -> _Sizes:
    if a.dtype is not b.dtype:
        raise InvalidModel(f"a value is {a} on one path and {b} on another")
    if a.rank != b.rank:
        raise Unsupported(f"a value is {a} on one path and {b} on another, and MLIR needs one rank")
    return [size if size == other else None for size, other in zip(sizes, b.shape)]


def _truth(flag: Tensor | Size) -> Value:
    if not isinstance(flag, Tensor):
        return aten.scalar_op("Bool.int", flag if isinstance(flag, Dim) else int(flag), type=aten.BOOL)
    return aten.scalar_op("Bool.Tensor", flag.reshape([]), type=aten.BOOL)


def _type(sizes: _Sizes, dtype: DType) -> str:
    return type_text(aten.fresh_shape(Value(""), sizes), dtype)


def _values(tensors: Sequence[Tensor], types: list[str]) -> list[Value]:
    return [layout.cast_value(creation.unfoldable(x).value, type) for x, type in zip(tensors, types)]


def _tensors(values: Sequence[Value], shapes: list[_Sizes], like: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(aten.fresh_shape(v, sizes), x.dtype, v) for v, sizes, x in zip(values, shapes, like)]
