"""Reverse mode: one walk over the tape, from a result back to the variables."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tmpatch.errors import NoGradient, Unsupported
from tmpatch.graph import dim
from tmpatch.graph.builder import creation, joining, layout
from tmpatch.graph.builder.call import map_tensors
from tmpatch.graph.builder.tape import History, Step, detached, variable, with_history
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.dim import Dim, Size

_PIECEWISE_CONSTANT = (
    "its result is no float, and the differentiated value depends on a variable in no other way"
)


@dataclass(frozen=True)
class Slab:
    """A gradient that is 0 but for `values`, which lie along `axis` from `start` on."""

    values: Tensor
    axis: int
    start: Size


def gradients(y: Tensor, variables: Sequence[Tensor], constants: Sequence[Tensor] = ()) -> list[Tensor]:
    """The derivative of the sum of `y` by each `variable`. The walk does not go past the `constants`."""
    tape = _Tape([y], variables, constants)
    tape.require_influence()
    return tape.walk([creation.full(y.shape, 1, y.dtype)])


def pulled_back(ys: Sequence[Tensor], gs: Sequence[Tensor | None], xs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of `xs`, where `ys` follow from them and have the gradients `gs`."""
    given = [(y, g) for y, g in zip(ys, gs) if g is not None]
    return _Tape([y for y, _ in given], xs).walk([g for _, g in given])


def backward(function: Callable[..., Any], xs: Sequence[Tensor], *gs: Tensor | None) -> list[Tensor]:
    """The gradients of a function's arguments at `xs`, from those of its results.

    What those do not need of the function itself is never computed.
    """
    variables = list(map(variable, xs))
    ys = function(*variables)
    ys = [ys] if isinstance(ys, Tensor) else ys
    checked = [g if g is None else layout.with_shape(g, y.shape) for y, g in zip(ys, gs)]
    return pulled_back(ys, checked, variables)


class _Tape:
    """The steps between some variables and some results, in the order in which they were taken."""

    def __init__(self, ys: Sequence[Tensor], xs: Sequence[Tensor], constants: Sequence[Tensor] = ()) -> None:
        self._ys, self._xs = ys, xs
        self._ends = {x.history for x in with_history([*xs, *constants])}
        steps = self._behind(ys, lambda x: True)
        self._varying = {x.history for x in with_history(xs)}
        for step in steps:
            if any(x.history in self._varying for x in step.sources):
                self._varying.update({y.history for y in with_history(step.results)} - self._ends)
        self._steps = [step for step in steps if any(x.history in self._varying for x in step.sources)]
        # Then this gradient is itself differentiated, by a variable from further up.
        self._is_nested = len(self._steps) < len(steps) or any(
            x.history.step.sources for x in with_history([*xs, *constants])
        )

    def _behind(self, ys: Iterable[Tensor], follows: Callable[[Tensor], bool]) -> list[Step]:
        pending, steps = with_history(ys), set[Step]()
        while pending:
            x = pending.pop()
            if x.history not in self._ends and x.history.step not in steps and follows(x):
                steps.add(x.history.step)
                pending += x.history.step.sources
        return sorted(steps, key=lambda step: step.moment)

    def require_influence(self) -> None:
        """A variable that acts only through comparisons and indices would get a 0 that nobody wants."""
        smooth = self._behind(self._ys, lambda x: x.dtype.is_float)
        reached = {x.history for x in with_history([*self._ys, *(step.sources for step in smooth)])}
        cut_off = {x.history for x in with_history(self._xs)} - reached
        for step in self._steps:
            if any(x.history in cut_off for x in step.sources):
                if step.blocks_integers or not any(y.dtype.is_float for y in step.results):
                    why = step.derivative if step.blocks_integers else _PIECEWISE_CONSTANT
                    raise NoGradient(step.origin.node, str(why))
                cut_off.update(y.history for y in step.results)

    def walk(self, gs: Sequence[Tensor]) -> list[Tensor]:
        self._is_nested |= bool(with_history(gs))
        terms: dict[History, list[Tensor | Slab]] = defaultdict(list)
        for y, g in zip(self._ys, gs):
            if y.history in self._varying and y.dtype.is_float:
                terms[y.history].append(g)
        for step in reversed(self._steps):
            if step.blocks_integers:
                raise NoGradient(step.origin.node, str(step.derivative))
            totals = [
                None if y.history in self._ends else _total(terms.pop(y.history, []), y) for y in step.results
            ]
            if any(g is not None for g in totals):
                for x, term in self._through(step, totals):
                    terms[x.history].append(term)
        totals = [_total(terms[x.history], x) for x in self._xs]
        return [creation.full(x.shape, 0, x.dtype) if g is None else g for x, g in zip(self._xs, totals)]

    def _through(self, step: Step, gs: list[Tensor | None]) -> list[tuple[Tensor, Tensor | Slab]]:
        if not any(map(self._is_wanted, step.sources)):
            return []
        if isinstance(step.derivative, str):
            raise NoGradient(step.origin.node, step.derivative)
        values = [gs, step.results, *step.arguments]
        g, y, *arguments = values if self._is_nested else map_tensors(detached, values)
        try:
            given = step.derivative(*((g[0], y[0]) if step.is_single else (g, y)), *arguments)
            return list(self._paired(step.arguments, given))
        except NoGradient:
            raise
        except Unsupported as error:
            raise NoGradient(step.origin.node, str(error)) from error

    def _is_wanted(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x.dtype.is_float and x.history in self._varying

    def _paired(
        self, arguments: Sequence[Any], given: Sequence[Any]
    ) -> Iterator[tuple[Tensor, Tensor | Slab]]:
        for x, term in zip(arguments, given):
            if isinstance(x, list) and term is not None:
                yield from self._paired(x, term)
            elif self._is_wanted(x) and (term := term() if callable(term) else term) is not None:
                yield x, term if self._is_nested or isinstance(term, Slab) else detached(term)


def _total(terms: Sequence[Tensor | Slab], x: Tensor) -> Tensor | None:
    whole = [_like(term, x.shape) for term in terms if isinstance(term, Tensor)]
    slabs = [term for term in terms if isinstance(term, Slab)]
    while slabs:
        joined, slabs = _joined(slabs, x.shape)
        whole.append(joined)
    if len(whole) < 2:
        return whole[0].to(x.dtype) if whole else None
    return functools.reduce(operator.add, [term.widen() for term in whole]).to(x.dtype)


def _joined(slabs: Sequence[Slab], shape: Sequence[Size]) -> tuple[Tensor, list[Slab]]:
    """As many as lie side by side in one tensor, and the others. So reading n rows costs no n whole tensors."""
    ordered = sorted(slabs, key=lambda slab: dim.bounds(slab.start))
    axis, parts, others = ordered[0].axis, list[Tensor](), []
    end: Size = 0

    def sized(length: Size) -> list[Size]:
        return [*shape[:axis], length, *shape[axis + 1 :]]

    for slab in ordered:
        if parts and not (slab.axis == axis and dim.at_most(end, slab.start)):
            others.append(slab)
            continue
        length = slab.values.shape[axis]
        parts += [
            creation.full(sized(slab.start - end), 0, slab.values.dtype),
            _like(slab.values, sized(length)),
        ]
        end = slab.start + length
    if len(parts) == 2:
        pads = [(end - parts[1].shape[axis], shape[axis] - end), *[(0, 0)] * (len(shape) - axis - 1)]
        return _like(joining.pad(parts[1], pads), shape), others
    parts.append(creation.full(sized(shape[axis] - end), 0, parts[0].dtype))
    return _like(joining.concat(parts, axis), shape), others


def _like(g: Tensor, shape: Sequence[Size]) -> Tensor:
    """A gradient has the shape of its tensor, whether or not the formulas show that."""
    if g.rank == len(shape) and all(
        a == b or (isinstance(a, Dim) and isinstance(b, Dim)) for a, b in zip(g.shape, shape)
    ):
        return g.relabel(tuple(shape), g.dtype)
    return layout.with_shape(g, shape)
