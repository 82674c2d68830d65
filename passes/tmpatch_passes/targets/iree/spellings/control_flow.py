"""Branches and loops in the forms that IREE compiles right."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tmpatch import Dim, NotApplicable, Size, Tensor, ops
from tmpatch.targets import (
    Block,
    Turn,
    Value,
    anchored,
    as_tensor,
    as_tensors,
    as_values,
    assertion,
    branch,
    leaf,
    opaque,
    operand,
    record,
    record_loop,
    resume,
    scalar_op,
    scope,
    starting,
    string_attribute,
    trace_turn,
    truth_of,
)
from tmpatch_passes.targets.iree.target import iree

_ALIGNMENT_BITS = 512
_UNHEARD_OF_SIZE = (1 << 47) + 1
_INT, _BOOL = "!torch.int", "!torch.bool"

_Branch = Callable[[], Sequence[Tensor]]
_Body = Callable[..., Sequence[Tensor]]


@iree.spells(ops.cond)
def cond(condition: Tensor | Size, then: _Branch, otherwise: _Branch) -> list[Tensor]:
    flag = as_tensor(condition, ops.BOOL).reshape([])
    if flag.is_constant:
        raise NotApplicable
    results = branch(truth_of(flag), then, otherwise, _fresh)
    _read_a_size_first(results)
    return results


def _read_a_size_first(results: Sequence[Tensor]) -> None:
    """IREE's VM may give a size that leaves a branch the register of a number that the very next op still reads.

    That happens if one branch yields that number. So the next op is a check that always holds, and reads only the size.
    """
    for x in results:
        for axis, size in enumerate(x.shape):
            if isinstance(size, Dim) and size.atom and size.atom.args[:2] == (x.value, axis):
                holds = scalar_op("ne.int", scalar_op("size.int", x, axis), _UNHEARD_OF_SIZE, type=_BOOL)
                _assert(holds, "a size is too large")
                return


def _for_loop(count: Size, body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
    if count == 0:
        raise NotApplicable
    turn = trace_turn(body, state)
    changes_shape = any(None in sizes for sizes in turn.shapes)
    if changes_shape or _has_dynamic_flow(turn.block) or not all(map(_needs_no_padding, state)):
        # IREE follows shapes through `scf.while`. Through `scf.for` it fails, or silently keeps the first.
        return _while(turn, state, lambda i, _: i < count)
    always = operand(True)
    return record_loop(turn, operand(count), always, always, _entering(state))


@iree.spells(ops.for_loop)
def for_loop_with_a_barrier(count: Size, body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
    """IREE may schedule what comes before a loop together with what follows it."""
    last = _for_loop(count, body, state)
    _barrier()
    return last


@iree.spells(ops.while_loop)
def while_loop(condition: Callable[..., Tensor], body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
    return _while(trace_turn(lambda _, *now: body(*now), state), state, lambda _, now: condition(*now))


def _has_dynamic_flow(block: Block) -> bool:
    """Whether a tensor of dynamic shape leaves a branch or a loop in this block."""
    return any(
        any("?" in value.type for value in op.results) or any(map(_has_dynamic_flow, op.regions))
        for op in block.ops
        if op.regions
    )


def _while(
    turn: Turn, state: Sequence[Tensor], goes_on: Callable[[Size, Sequence[Tensor]], Tensor | Size]
) -> list[Tensor]:
    """Beside the state, the loop carries its condition and the number of the iteration.

    IREE crashes on an `scf.while` whose results do not line up with its operands, the first of which is the
    condition. So that is a result too, and is read afterwards to keep it one. They also fall out of line when
    IREE rotates a loop to hoist something, so the body is in a branch that is always taken. The condition leaves
    that branch as an integer: where a jump passes both 32 and 64 bits, IREE's VM can overwrite one with the other.
    """
    # These tests compare tensors: with integers read from a constant, IREE's hoisting gives wrong results.
    one, first = opaque(1), goes_on(0, state)
    # Stock drops the exit test of a loop whose first test folds to true.
    enter = truth_of((one > 0) & as_tensor(first, ops.BOOL))
    always = truth_of(one < 2 + _depth(turn.block))
    start = _entering(starting(state, turn))
    # IREE would merge the copies here with those that end the body, and pass their 32-bit arguments in a jump.
    _barrier()
    with resume(turn.block):
        again = scalar_op("Int.bool", truth_of(goes_on(turn.number + 1, turn.following)))
        following = _fenced(_static_ones_apart(turn.following))
        record("torch.prim.If.yield", [again, *as_values(following, turn.types)])
    with scope() as body:
        body.arguments, turn.block.arguments = [Value(_INT), Value(_BOOL), *turn.block.arguments], []
        with scope() as idle:
            kept = list(map(anchored, as_tensors(body.arguments[3:], turn.shapes, state)))
            record("torch.prim.If.yield", [operand(0), *as_values(kept, turn.types)])
        again, *values = record("torch.prim.If", [always], [_INT, *turn.types], regions=[turn.block, idle])
        again = scalar_op("Bool.int", again, type=_BOOL)
        record("torch.prim.Loop.condition", [again, again, operand(turn.number + 1), *values])
    operands = [operand(int(ops.I64.highest)), enter, enter, operand(0), *as_values(start, turn.types)]
    going, number, *values = record("torch.prim.Loop", operands, [_BOOL, _INT, *turn.types], regions=[body])
    last = as_tensors(values, turn.shapes, state)
    still = truth_of(goes_on(leaf("item", (number,)), last))
    # Reading `enter` here keeps its register from being overwritten on the way into the loop.
    unfinished = scalar_op("Int.bool", scalar_op("__and__.bool", enter, still, type=_BOOL))
    has_ended = leaf("item", (scalar_op("Int.bool", going),)) + leaf("item", (unfinished,)) < 1
    assert isinstance(has_ended, Dim)
    assertion(has_ended, "a loop ended too soon")
    return last


def _barrier() -> None:
    """An assertion that always holds. IREE moves nothing past it."""
    always = truth_of(opaque(1) > 0)
    _assert(always, "1 is not positive")


def _depth(block: Block) -> int:
    """Tells a loop's test from that of one round it, which would decide it."""
    return 0 if block.parent is None else 1 + _depth(block.parent)


def _fresh(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A branch's results, none of them in a buffer from outside.

    IREE's VM gives a result the register of a buffer that one branch yields, although the op after the branch
    still reads that buffer.
    """
    return _fenced([anchored(x) if x.is_static else x for x in tensors])


def _fenced(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each dynamic tensor in a buffer of its own, by a copy in a branch that no folder merges with another.

    IREE packs tensors into shared buffers. Where paths join, it overlooks an offset that has dynamic padding.
    The branch that is never taken copies too: see `_fresh`.
    """

    def copy(x: Tensor, position: int) -> Tensor:
        always = truth_of(opaque(1) > -position)
        return branch(always, lambda: [anchored(x)], lambda: [anchored(x)])[0]

    return [x if x.is_static else copy(x, position) for position, x in enumerate(tensors)]


def _static_ones_apart(state: Sequence[Tensor]) -> list[Tensor]:
    """Where paths join, IREE also takes the size of one path's buffer for that of another's which is dynamic."""
    static = [x for x in state if x.is_static]
    if len(static) in (0, len(state)):
        return list(state)

    def copies() -> list[Tensor]:
        return list(map(anchored, static))

    apart = iter(branch(truth_of(opaque(1) > -len(state)), copies, copies))
    return [next(apart) if x.is_static else x for x in state]


def _entering(state: Sequence[Tensor]) -> list[Tensor]:
    """A loop's first state. IREE cannot schedule a dynamic fill that flows straight into a branch."""
    return _fenced([x if x.is_static else anchored(x) for x in state])


def _needs_no_padding(x: Tensor) -> bool:
    row = math.prod(size for size in x.shape if isinstance(size, int))
    return x.is_static or row * x.dtype.storage.bits % _ALIGNMENT_BITS == 0


def _assert(holds: Value, message: str) -> None:
    """For a check that is there for its place in the code. Unlike `assertion`, it is recorded every time."""
    record("torch.runtime.assert", [holds], [], {"message": string_attribute(message)})
