"""Loops are unrolled. Both branches of a choice are computed, and their results selected."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeGuard

from tmpatch import Dim, InvalidModel, NotApplicable, Size, Tensor, Unsupported, ops
from tmpatch.targets import as_tensor, current_block, scope, target_name
from tmpatch_passes.lib import loops, rnn
from tmpatch_passes.lib.containers import Listed, Packed, packed, parts_of
from tmpatch_passes.targets.dataflow.target import dataflow

_Branch = Callable[[], Sequence[Tensor]]
_Body = Callable[..., Sequence[Tensor]]

# How far a loop is unrolled in the mere hope that it ends, which takes a few seconds.
_MOST_OPS_ON_TRIAL = 50_000

# How many copies of the code in hand the loops round it make.
_copies: ContextVar[int] = ContextVar("tmpatch_unrolled_copies", default=1)


class TooLong(Unsupported):
    """A loop cannot be unrolled."""


def _refusal(reason: str, kind: type[Unsupported] = Unsupported) -> Exception:
    """In a partial conversion, the loop or branch stays what it is."""
    if ops.target_option("partial"):
        return NotApplicable()
    return kind(reason)


def _most_turns() -> int:
    return int(ops.target_option("unroll_limit")) // _copies.get()


def _too_long(count: Size | None) -> Exception:
    return _refusal(f"{target_name()} must unroll this loop, and {_why_too_long(count)}", TooLong)


def _why_too_long(count: Size | None) -> str:
    if isinstance(count, Dim) and count.is_of_sizes:
        return "a dynamic dim decides how often it runs; pin that with --dim"
    if not _is_true_count(count):
        return (
            "only a run shows how often it runs; give it a constant trip count, "
            f"or promise that it ends within N iterations by naming the target {target_name()}:while-limit=N"
        )
    needed = count * _copies.get()
    return (
        f"that takes {needed} iterations, more than the limit of {ops.target_option('unroll_limit')}; "
        f"raise that by naming the target {target_name()}:unroll-limit={needed}"
    )


@contextmanager
def _unrolled(count: Size) -> Iterator[range]:
    """The iterations that may run."""
    most, promised = max(ops.bounds(count)[1], 0), ops.target_option("while_limit")
    if isinstance(count, Dim) and 0 < promised < most:
        ops.assume(f"it ends within {promised} iterations")
        most = promised
    if most > _most_turns():
        raise _too_long(count)
    token = _copies.set(_copies.get() * max(most, 1))
    try:
        yield range(most)
    finally:
        _copies.reset(token)


def _selected(flag: Tensor, a: Any, b: Any) -> Any:
    """`a` if the flag holds, else `b`: tensors, or sequences or optionals of one form."""
    if a is b or flag.is_constant:
        return a if a is b or flag.numpy() else b
    left, right = parts_of(a), parts_of(b)
    if (type(a) is not type(b) and not isinstance(a, Tensor)) or [x.shape for x in left] != [
        x.shape for x in right
    ]:
        raise _refusal(
            f"a value is {a} on one path and {b} on another, so its shape depends on data; "
            f"{target_name()} has no branches, and can only select between results of one shape"
        )
    if [x.dtype for x in left] != [x.dtype for x in right]:
        raise InvalidModel(f"a value is {a} on one path and {b} on another")
    parts = [ops.where(flag, x, y).to(x.dtype) for x, y in zip(left, right)]
    return parts[0] if isinstance(a, Tensor) else a.with_parts(parts)


@dataflow.spells(ops.cond)
def cond(condition: Tensor | Size, then: _Branch, otherwise: _Branch) -> list[Tensor]:
    flag = as_tensor(condition, ops.BOOL).reshape([])
    if flag.is_constant:
        raise NotApplicable
    with ops.on_trial(False):
        left, right = list(then()), list(otherwise())
    if len(left) != len(right):
        raise InvalidModel(f"one branch has {len(left)} results, and the other {len(right)}")
    return [_selected(flag, a, b) for a, b in zip(left, right)]


@dataflow.spells(ops.for_loop)
def for_loop(count: Size, body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
    with _unrolled(count) as turns, ops.on_trial(False):
        for i in turns:
            runs = as_tensor(count > i, ops.BOOL)
            state = [_selected(runs, new, old) for new, old in zip(body(i, *state), state)]
    return list(state)


@dataflow.spells(ops.while_loop)
def while_loop(condition: Callable[..., Tensor], body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
    def step(_: Size, now: list[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
        following = list(body(*now))
        return condition(*following), following, []

    return iterate(None, condition(*state), step, list(state))[0]


@dataflow.spells(rnn.collect)
def collect(steps: Size, step: rnn.TimeStep, state: list[Tensor], outputs: int) -> rnn.Collected:
    if not isinstance(steps, int) or steps == 0:
        raise NotApplicable if steps == 0 else _too_long(steps)
    collected = []
    with _unrolled(steps) as turns:
        for i in turns:
            state, rows = step(i, state)
            collected.append(rows)
    return state, [ops.stack(column) for column in zip(*collected)][:outputs]


@dataflow.spells(loops.iterate)
def iterate(
    limit: Size | None, enter: Tensor | None, step: loops.Step, state: list[Any]
) -> tuple[list[Any], list[Packed], Size]:
    """After an early exit that only a run shows, the iterations go on, but their state is not taken.

    Without a bound, they go on from their own state, so that a counter stays a constant and can end the loop.
    An iteration that would be an error, as by reading past a tensor's end, is one that no valid run reaches.
    """
    most, promised = _promised_turns(limit), ops.target_option("while_limit")
    going, count = ops.constant(True) if enter is None else enter.reshape([]), ops.constant(0)
    collected: list[list[Tensor]] = []
    now, recorded, meets_error = state, len(current_block().ops), False
    for i in itertools.count():
        going = going if limit is None else going & as_tensor(limit > i, ops.BOOL)
        if i == most or (going.is_constant and not going.numpy()):
            break
        if most is None:
            if not going.is_constant and 0 < promised <= i:
                ops.assume(f"it ends within {i} iterations")
                break
            is_promised = promised and not going.is_constant
            is_worth_trying = len(current_block().ops) - recorded < _MOST_OPS_ON_TRIAL
            may_go_on = is_promised or meets_error or _may_end(limit, going, now, is_worth_trying)
            if not may_go_on and not going.is_constant:
                may_go_on = meets_error = _is_error(step, _most_turns(), now)
            if i >= _most_turns() or not may_go_on:
                raise _too_long(promised if is_promised else limit)
        try:
            with _unrolled(most or i + 1), nullcontext() if going.is_constant else ops.on_trial(i > 0):
                again, following, rows = step(i, now)
        except InvalidModel as error:
            if going.is_constant or i == 0:
                raise
            ops.assume(f'it ends within {i} iterations, since the next would raise the error "{error}"')
            break
        if most is None and again is None and not promised:
            raise _too_long(limit)
        state = [_selected(going, new, old) for new, old in zip(following, state)]
        now = following if most is None else state
        count = count + going.to(ops.I64)
        going = going if again is None else going & again.reshape([])
        collected.append(rows)
    if not collected:  # the body is traced all the same, for its types
        with ops.on_trial(False):
            return state, [Packed(row[None][:0], count, {}) for row in step(0, state)[2]], 0
    outputs = [packed(Listed(column, column[0].dtype)) for column in zip(*collected)]
    return state, outputs, ops.clip(count.item(), 0, len(collected))


def _is_error(step: loops.Step, i: int, state: list[Any]) -> bool:
    try:
        with scope(), ops.on_trial():
            step(i, state)
    except InvalidModel:
        return True
    return False


def _promised_turns(limit: Size | None) -> int | None:
    """How often a loop runs at most, if that is known and within the limit."""
    most = None if limit is None else max(ops.bounds(limit)[1], 0)
    return most if most is not None and most <= _most_turns() else None


def _may_end(limit: Size | None, going: Tensor, state: list[Any], is_worth_trying: bool) -> bool:
    """Whether a loop that has no bound within the limit may yet end by a condition that is worked out here."""
    if going.is_constant:
        return is_worth_trying or not _is_true_count(limit)
    return is_worth_trying and any(isinstance(x, Tensor) and x.is_constant and x.size == 1 for x in state)


def _is_true_count(count: Size | None) -> TypeGuard[int]:
    """Exporters write a huge trip count for a loop that has none."""
    return isinstance(count, int) and count <= 1 << 30
