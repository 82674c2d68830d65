"""The recipe of a whole graph, and the list of steps from which it draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmpatch.testing import GRAPH, GraphDraw, Recipe, Size, Value, fixed, require

Build = Callable[[GraphDraw, Value], Value]

_OPSETS = (11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21)
_TRIES = 60


@dataclass(frozen=True)
class Step:
    """Takes a float32 tensor of one of the `ranks`, and gives another."""

    build: Build
    weight: float
    ranks: range
    keeps_shape: bool
    is_dynamic: bool


_STEPS: list[Step] = []


def step(
    weight: float = 1, *, ranks: tuple[int, int] = (0, 5), keeps_shape: bool = False, is_dynamic: bool = False
) -> Callable[[Build], Build]:
    """A step `is_dynamic` if its sizes depend on the data. A graph with pinned dims has none of those."""

    def register(build: Build) -> Build:
        _STEPS.append(Step(build, weight, range(ranks[0], ranks[1] + 1), keeps_shape, is_dynamic))
        return build

    return register


def any_step(d: GraphDraw, x: Value, *, keeping_shape: bool = False) -> Step:
    rank = len(d.sizes(x))
    steps = [
        each
        for each in sorted(_STEPS, key=lambda each: each.build.__name__)
        if rank in each.ranks
        and (each.keeps_shape or not keeping_shape)
        and not (each.is_dynamic and d.is_static)
    ]
    weights = np.array([each.weight for each in steps])
    return steps[d.rng.choice(len(steps), p=weights / weights.sum())]


def extended(d: GraphDraw, x: Value, chosen: Step) -> Value | None:
    """The step's result, which joins the pool; or None if it does not fit."""

    def build() -> Value:
        y = chosen.build(d, x)
        first = d.computed(y)[0]
        require(first.dtype == np.float32 and (first.size or d.chance(0.1)))
        d.pool.append(y)
        return y

    return d.attempt(build)


def grown(d: GraphDraw, x: Value, *, same: str = "shape") -> Value:
    """For a body: `x` after a step or two that keep its `shape`, or only its `rank`."""
    for _ in range(d.pick(1, 1, 2)):
        y = extended(d, x, any_step(d, x, keeping_shape=same == "shape" or d.is_static or d.chance()))
        if y is not None:
            before, after = d.sizes(x), d.sizes(y)
            require(before == after if same == "shape" else len(before) == len(after))
            x = y
    return x


def width(d: GraphDraw, x: Value, axis: int = -1) -> int:
    """The length of an axis that weights must match."""
    size = fixed(d.sizes(x)[axis])
    require(size and size <= 32)
    return size or 0


def partner(d: GraphDraw, x: Value) -> Value:
    """Another tensor of the same shape: an earlier result, as in a residual connection, or a new input."""
    alike = [value for value in d.pool if value is not x and d.sizes(value) == d.sizes(x)]
    return d.pick(*alike) if alike and d.chance(0.8) else d.feed(d.sizes(x))


def _first_input(d: GraphDraw) -> Value:
    def free(low: int = 2, high: int = 5, probability: float = 0.75, may_be_empty: bool = True) -> Size | int:
        return (
            d.free_size(low, high, may_be_empty=may_be_empty)
            if d.chance(probability)
            else d.integer(low, high)
        )

    kind = d.pick("rows", "tokens", "tokens", "ids", "image", "image", "signal", "any", "any", "long")
    batch = free(2, 3) if d.chance(0.85) else 1
    if kind == "rows":
        return d.feed([free(), d.pick(2, 3, 4, 6, 8)])
    if kind == "long":
        return d.feed([batch, free(9, 23), d.pick(16, 21)])
    if kind == "tokens":
        return d.feed([batch, free(), d.pick(4, 6, 8)])
    if kind == "ids":
        return d.apply("Gather", d.weights(7, d.pick(4, 6, 8)), d.feed([batch, free()], np.int64, 0, 6))
    if kind == "image":
        return d.feed([batch, d.pick(1, 2, 3, 4), *(free(4, 7, 0.5, False) for _ in range(2))])
    if kind == "signal":
        return d.feed([batch, d.pick(1, 2, 4), free(5, 9)])
    return d.feed([free(2, 4, 0.6) if d.chance(0.85) else 1 for _ in range(d.integer(1, 4))])


def _whole_graph(d: GraphDraw) -> None:
    d.pool.append(_first_input(d))
    wanted, last = d.integer(5, 26), None
    for _ in range(_TRIES):
        if d.node_count >= wanted:
            break
        x = d.pool[-1] if d.chance(0.75) else d.pick(*d.pool)
        # The same step again has other constants, which a verdict on the first must not cover.
        again = last is not None and d.chance(0.15) and len(d.sizes(x)) in last.ranks
        last = last if last and again else any_step(d, x)
        if (y := extended(d, x, last)) is not None and y.array is None and d.chance(0.12):
            d.keep(y)


whole_graph = Recipe((GRAPH,), _whole_graph, versions=_OPSETS)  # type: ignore[arg-type]
