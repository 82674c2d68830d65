"""Branches and loops over any ONNX value. MLIR's take tensors, and the same ones on every path.

So a body is traced again whenever a sequence or an optional comes out of it in a wider form than it went in.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch.targets import lessons
from tmpatch_passes.lib.axes import pinning_advice
from tmpatch_passes.lib.containers import (
    Listed,
    Maybe,
    Packed,
    common_shape,
    empty,
    has_one_rank,
    mixed,
    packed,
    parts_of,
)

IsOuter = Callable[[Size], bool]
Step = Callable[[Size, list[Any]], tuple[Tensor | None, list[Any], list[Tensor]]]
"""From the iteration's number and the state to: whether to go on, the next state, and a row of each output."""


def control_flow_family() -> RuleSet:
    """One flag for all, since a sequence cannot pass between a rewritten op and one that stays."""
    return RuleSet("decompose-onnx-control-flow", "If, Loop and Scan, and sequences and optionals in a graph")


class _TraceAgain(Exception):
    pass


class _RankChanges(Unsupported):
    """The body gives a carried tensor another rank than it had."""


class RankConflict(Unsupported):
    """The branches differ in the rank of the result at `position`."""

    def __init__(self, position: int, then: Tensor, otherwise: Tensor) -> None:
        super().__init__(f"a result is {then} in one branch and {otherwise} in the other")
        self.position, self.ranks = position, (then.rank, otherwise.rank)

    def cause(self, condition: Tensor) -> str:
        advice = pinning_advice([] if condition.known is None else condition.known.flat)
        return f"{self}, and MLIR needs one rank; {advice}"


def branch(condition: Tensor, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]) -> list[Any]:
    """`ops.cond` for any values, on a condition that is known only at run time."""
    is_outer = ops.checkpoint()
    latest: dict[int, list[Any]] = {}

    def trace(side: int, values: list[Any]) -> list[Tensor]:
        others = latest.get(1 - side)
        if others is not None:
            values = [_widened(a, b, is_outer) for a, b in zip(values, others)]
        latest[side] = values
        for position, (a, b) in enumerate(zip(latest[0], values)):
            if isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank != b.rank:
                raise RankConflict(position, a, b)
        if side and _forms(values) != _forms(latest[0]):
            raise _TraceAgain
        return _flattened(values)

    while True:
        with contextlib.suppress(_TraceAgain):
            tensors = ops.cond(condition, lambda: trace(0, then()), lambda: trace(1, otherwise()))
            return _rebuilt(tensors, latest[0])


@ops.spellable
def iterate(
    limit: Size | None, enter: Tensor | None, step: Step, state: list[Any]
) -> tuple[list[Any], list[Packed], Size]:
    """Run `step` until it says stop, at most `limit` times, and not at all unless `enter`.

    Returns the last state, the rows of each output, and the number of iterations.
    """
    try:
        return _Loop(limit, enter, step, state).run()
    except _RankChanges:
        if (enter is not None and not _is_true(enter)) or (limit is not None and (limit > 0) is not True):
            raise
    # As in a sum that starts as a scalar. The first iteration surely runs, so it can be done before the loop.
    going, state, firsts = step(0, state)
    rest = _Loop(None if limit is None else limit - 1, going, lambda i, now: step(i + 1, now), state)
    last, outputs, count = rest.run()
    rows = [ops.concat([first[None], output.stacked(count)]) for first, output in zip(firsts, outputs)]
    return last, [Packed(each, ops.constant(count + 1), {}) for each in rows], count + 1


class _Loop:
    """Starts from the cheapest assumptions: a known trip count, no outputs, and a state that keeps its form."""

    def __init__(self, limit: Size | None, enter: Tensor | None, step: Step, state: list[Any]) -> None:
        self._step, self._state = step, state
        self._enter = ops.constant(True) if enter is None else enter.reshape([])
        self._limit = limit
        self._count = None if limit is None else ops.maximum(limit, 0) * self._enter.to(ops.I64).item()
        self._is_counted = self._count not in (None, 0)  # one that never runs is still traced, for its types
        self._is_outer = ops.checkpoint()
        # From the last trace. Only their forms and outer sizes mean anything after it.
        self._following: list[Any] = state
        self._rows: list[Tensor] = []
        self._lessons = lessons(_Loop)
        self._is_counted &= self._lessons.get("is_counted", True)
        self._row_types: list[tuple[DType, list[Size | None]]] = []
        self._outputs: list[Packed] = []

    def run(self) -> tuple[list[Any], list[Packed], Size]:
        while True:
            self._state = [_widened(a, b, self._is_outer) for a, b in zip(self._state, self._following)]
            room = self._count if self._is_counted and self._count is not None else 1
            self._row_types = [
                (x.dtype, _outer(x.shape, self._is_outer)) for x in self._rows
            ] or self._lessons.get("rows", [])
            self._outputs = [empty(dtype, shape, room) for dtype, shape in self._row_types]
            with contextlib.suppress(_TraceAgain):
                start = _flattened([*self._state, *self._outputs])
                count, tensors = self._for(room, start) if self._is_counted else self._while(start)
                return *self._unflattened(tensors), count

    def _for(self, count: Size, start: list[Tensor]) -> tuple[Size, list[Tensor]]:
        return count, ops.for_loop(count, lambda i, *now: self._advance(i, now)[1], start)

    def _while(self, start: list[Tensor]) -> tuple[Size, list[Tensor]]:
        def goes_on(i: Tensor, going: Tensor, *_: Tensor) -> Tensor:
            return going if self._limit is None else going & (i < self._limit)

        def body(i: Tensor, _: Tensor, *now: Tensor) -> list[Tensor]:
            going, following = self._advance(ops.maximum(i.item(), 0), now)
            return [i + 1, going, *following]

        count, _, *tensors = ops.while_loop(goes_on, body, [ops.constant(0), self._enter, *start])
        return 0 if self._count == 0 else ops.maximum(count.item(), 0), tensors

    def _unflattened(self, tensors: Sequence[Tensor]) -> tuple[list[Any], list[Packed]]:
        values = _rebuilt(tensors, [*self._state, *self._outputs])
        return values[: len(self._state)], values[len(self._state) :]

    def _check_ranks(self, following: list[Any]) -> None:
        for a, b in zip(self._state, following):
            if isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank != b.rank:
                raise _RankChanges(f"a carried value starts as {a} and becomes {b}, and MLIR needs one rank")

    def _advance(self, i: Size, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        state, outputs = self._unflattened(tensors)
        going, state, self._rows = self._step(i, state)
        going = ops.constant(True) if going is None else going.reshape([])
        self._check_ranks(state)
        self._following = [_widened(a, b, self._is_outer) for a, b in zip(state, self._state)]
        stops_early = self._is_counted and not _is_true(going)
        self._is_counted &= not stops_early
        # The next trace has other Dims, so only static sizes are worth remembering.
        rows = [(x.dtype, [n if isinstance(n, int) else None for n in x.shape]) for x in self._rows]
        misremembered = self._row_types is self._lessons.get("rows") and rows != self._row_types
        self._lessons.update(is_counted=not stops_early and self._lessons.get("is_counted", True), rows=rows)
        if (
            stops_early
            or misremembered
            or _forms(self._following) != _forms(self._state)
            or len(outputs) != len(self._rows)
        ):
            raise _TraceAgain
        is_any_turn = not isinstance(i, int)  # One that is unrolled knows its own condition.
        if is_any_turn and self._limit is None and _is_true(going) and _is_true(self._enter):
            raise InvalidModel("it never ends: it has no trip count, and its condition is always true")
        outputs = [
            a.put(i, row) if self._is_counted else a.appended(row) for a, row in zip(outputs, self._rows)
        ]
        if _forms(outputs) != _forms(self._outputs):
            raise _TraceAgain
        return going, _flattened([*self._following, *outputs])


def _is_true(flag: Tensor) -> bool:
    return flag.is_constant and bool(flag.numpy())


def _outer(shape: Sequence[Size | None], is_outer: IsOuter) -> list[Size | None]:
    return [size if size is not None and is_outer(size) else None for size in shape]


def _flattened(values: Sequence[Any]) -> list[Tensor]:
    return [part for value in values for part in parts_of(value)]


def _rebuilt(tensors: Sequence[Tensor], like: Sequence[Any]) -> list[Any]:
    supply = iter(tensors)
    groups = [[next(supply) for _ in parts_of(value)] for value in like]
    return [parts[0] if isinstance(x, Tensor) else x.with_parts(parts) for x, parts in zip(like, groups)]


def _forms(values: Sequence[Any]) -> list[object]:
    """Equal for values whose parts correspond."""
    return [
        ("optional", _forms([x.value])) if isinstance(x, Maybe)
        else list(x.extents) if isinstance(x, Packed)
        else x.length if isinstance(x, Listed)
        else type(x)
        for x in values
    ]  # fmt: skip


def _widened(value: Any, other: Any, is_outer: IsOuter) -> Any:
    """`value`, in a form that can hold `other` too. That one is from another path, so its tensors are not used."""
    if isinstance(value, Maybe) or isinstance(other, Maybe):
        value = value if isinstance(value, Maybe) else Maybe(ops.constant(True), value)
        other = other.value if isinstance(other, Maybe) else other
        if other is None:
            return value
        held = _blank(other, is_outer) if value.value is None else value.value
        return Maybe(value.is_present, _widened(held, other, is_outer))
    if isinstance(value, Tensor) != isinstance(other, Tensor):
        raise InvalidModel(f"a value is {value} on one path and {other} on another")
    if isinstance(value, Tensor) or value is other or _pair_up(value, other):
        return value
    if not has_one_rank(value, other):
        return mixed(value if value.dtype else Listed((), other.dtype))
    if isinstance(value, Listed) and not value.items:
        return empty(other.dtype, _outer(common_shape(_item_shapes(other)), is_outer))
    shape = common_shape([*_item_shapes(value), *_item_shapes(other)])
    return packed(value).ragged([axis for axis, size in enumerate(shape) if size is None])


def _pair_up(a: Listed | Packed, b: Listed | Packed) -> bool:
    return isinstance(a, Listed) and isinstance(b, Listed) and a.length == b.length


def _item_shapes(sequence: Listed | Packed) -> list[Sequence[Size | None]]:
    return [sequence.item_shape] if isinstance(sequence, Packed) else [x.shape for x in sequence.items]


def _blank(like: Any, is_outer: IsOuter) -> Any:
    """What an empty optional holds in place of a value."""
    if isinstance(like, Tensor):
        return ops.full([1 if n is None else n for n in _outer(like.shape, is_outer)], 0, like.dtype)
    return like.with_parts([_blank(part, is_outer) for part in like.parts])
