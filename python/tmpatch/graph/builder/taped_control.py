"""How a gradient passes through branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tmpatch.graph import dim, trace
from tmpatch.graph.builder.reverse import pulled_back
from tmpatch.graph.builder.tape import Step, blocked, detached, is_differentiated, sources_before
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.dim import Size
from tmpatch.graph.emit import walk

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Branch = Callable[[], Sequence[Tensor]]
_Body = Callable[..., Sequence[Tensor]]

MOST_UNROLLED = 1024
_UNKNOWN_LENGTH = (
    f"it loops, and not for a number of times that is known and at most {MOST_UNROLLED}; "
    "if a dynamic dim decides that, pin it with --dim"
)


def differentiable_choice(plain: _Function) -> _Function:
    """The gradient makes the same choice, and there computes the branch again."""

    @functools.wraps(plain)
    def taped(condition: Tensor | Size, then: _Branch, otherwise: _Branch) -> list[Tensor]:
        flag = detached(condition) if isinstance(condition, Tensor) else condition
        watch = _Watch()
        results: list[Tensor] = plain(flag, watch.of(then), watch.of(otherwise))
        if watch.calls < 2 or not (sources := watch.sources()):
            return results
        if any(op.name == "torch.aten.uniform" for op in walk(watch.recorded())):
            return blocked(results, sources, "a branch of it draws random numbers, which would be drawn anew")
        floats = [x for x in sources if x.dtype.is_float]

        def pull(gs: Sequence[Tensor | None], *_: Any) -> list[Any]:
            return [
                taped(
                    flag,
                    lambda: pulled_back(then(), gs, floats),
                    lambda: pulled_back(otherwise(), gs, floats),
                )
            ]

        return Step([floats, sources], pull).gives(results)

    return cast(_Function, taped)


def differentiable_loop(unrolled: Callable[..., list[Tensor] | None]) -> Callable[[_Function], _Function]:
    """Where a gradient passes through a loop, that is `unrolled`, which gives None if only a run could tell how far."""

    def decorate(plain: _Function) -> _Function:
        @functools.wraps(plain)
        def taped(bound: Any, body: _Body, state: Sequence[Tensor]) -> list[Tensor]:
            watch = _Watch()
            results: list[Tensor] = plain(bound, watch.of(body), list(map(detached, state)))
            if not (sources := watch.sources(*state)):
                return results
            if is_differentiated(sources) and any(x.dtype.is_float for x in results):
                with trace.scope() as block:
                    last = unrolled(bound, body, state)
                if last is not None:
                    watch.discard()
                    trace.current_block().ops += block.ops
                    return last
            return blocked(results, sources, _UNKNOWN_LENGTH)

        return cast(_Function, taped)

    return decorate


class _Watch:
    """Finds what branches and bodies take from outside that follows from the variable of a gradient."""

    def __init__(self) -> None:
        self._block, self._moment = trace.current_block(), dim.now()
        self._recorded = len(self._block.ops)
        self._results: list[Tensor] = []
        self.calls = 0

    def of(self, function: _Body) -> _Body:
        def watched(*arguments: Any) -> Sequence[Tensor]:
            results = function(*arguments)
            self._results += results
            self.calls += 1
            return results

        return watched

    def sources(self, *others: Tensor) -> list[Tensor]:
        return sources_before(self._moment, [*self._results, *others])

    def recorded(self) -> list[trace.Op]:
        return self._block.ops[self._recorded :]

    def discard(self) -> None:
        """Forget the checks and loops that were recorded meanwhile. Other ops are emitted only if they are used."""
        self._block.ops[self._recorded :] = [op for op in self.recorded() if op.results]


def unrolled_by_count(count: Size, body: _Body, state: Sequence[Tensor]) -> list[Tensor] | None:
    if not isinstance(count, int) or count > MOST_UNROLLED:
        return None
    for i in range(count):
        state = body(i, *state)
    return list(state)


def unrolled_by_test(
    condition: Callable[..., Tensor], body: _Body, state: Sequence[Tensor]
) -> list[Tensor] | None:
    for _ in range(MOST_UNROLLED + 1):
        if not (goes_on := condition(*state)).is_constant:
            break
        if not goes_on.numpy():
            return list(state)
        state = body(*state)
    return None
