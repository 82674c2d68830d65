"""Records how tensors follow from the variables of a gradient.

Such a tensor has a `history`. A differentiable function takes it off its operands, runs as it always does, and gives
its results one step of their own. So the tape has the target-neutral formula, and none of the spellings beneath it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tmpatch.graph import dim, trace
from tmpatch.graph.builder.call import map_tensors, tensors_in
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.spelling import has_history

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(eq=False, slots=True)
class Step:
    """One call of a differentiable function. `derivative` is as in `ops.derivative`, or says why there is none."""

    arguments: Sequence[Any]
    derivative: Callable[..., Any] | str
    is_single: bool = False
    """Whether the function gives a tensor, and no list."""
    blocks_integers: bool = False
    """Whether its results that are no floats stand for floats, as quantised codes do."""
    results: Sequence[Tensor] = ()
    origin: trace.Origin = field(default_factory=lambda: trace.current_block().origin)
    moment: int = field(default_factory=dim.now)

    @property
    def sources(self) -> list[Tensor]:
        return with_history(self.arguments)

    def gives(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The results, with this step as their history. One that is known needs none."""
        self.results = [
            x.with_history(None)
            if x.is_constant or x.holds_sizes
            else x.held().with_history(History(self, i))
            for i, x in enumerate(results)
        ]
        return list(self.results)


class History(NamedTuple):
    step: Step
    position: int


def with_history(values: Iterable[Any]) -> list[Tensor]:
    """Those of the tensors, also in lists, sequences and optionals, that follow from a variable."""
    flat = [x.parts if isinstance(x, Composite) else x for x in values]
    return [x for x in tensors_in(flat) if x.history]


def is_differentiated(*values: Any) -> bool:
    """Whether a gradient may be taken through any of these."""
    return any(x.dtype.is_float for x in with_history(values))


def detached(x: Tensor) -> Tensor:
    """`x`, as a constant to every gradient."""
    return x.with_history(None) if x.history else x


def variable(x: Tensor) -> Tensor:
    """`x`, as a tensor that `gradients` can differentiate by. Even a constant's elements are unknown from here on."""
    unknown = Tensor(x.shape, x.dtype, x.value)
    return Step([x], lambda g, _y, _x: [g], is_single=True).gives([unknown])[0]


def differentiable(plain: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function one step of a gradient, whose `derivative` takes the place of those of its ops."""
    return _taped(plain, f"tmpatch has no derivative of {plain.__name__}")


def derivative(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give a `differentiable` function its derivative.

    That takes the gradient of the result, the result, and all of the function's arguments. It returns the gradient
    of each positional argument from the first on: a tensor, None for 0, or a function that builds one of those if it
    is needed. For several results it takes two lists, where a gradient may be None.
    """

    def decorate(rule: _Function) -> _Function:
        for each in functions:
            vars(each)["derivative"] = rule
        return rule

    return decorate


def without_gradient(why: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Refuse a gradient through this function, even through integers that it gives."""
    return lambda plain: _taped(plain, why, blocks_integers=True)


def _taped(plain: Callable[_P, _R], why: str, blocks_integers: bool = False) -> Callable[_P, _R]:
    signature = inspect.signature(plain)

    @functools.wraps(plain)
    def taped(*args: _P.args, **keywords: _P.kwargs) -> Any:
        if not (has_history(args) or (keywords and has_history(keywords.values()))):
            return plain(*args, **keywords)
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        bare = [_bare(x) for x in bound.args]
        result: Any = plain(*bare, **bound.kwargs)
        if result is bare[0] and len(list(tensors_in(bare))) == 1:
            return bound.args[0]
        rule = vars(taped).get("derivative")
        step = Step(
            map_tensors(lambda x: x, bound.args),
            functools.partial(rule, **bound.kwargs) if rule else why,
            isinstance(result, Tensor),
            blocks_integers,
        )
        return step.gives([result])[0] if step.is_single else type(result)(step.gives(result))

    return taped


def _bare(x: Any) -> Any:
    if isinstance(x, Tensor):
        return detached(x)
    return type(x)(map(_bare, x)) if type(x) in (list, tuple) else x


def blocked(values: Sequence[Any], sources: Sequence[Tensor], why: str) -> list[Any]:
    """These values, which follow from the sources in a way that has no derivative."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    supply = iter(Step(sources, why).gives(tensors))
    return [next(supply) if isinstance(x, Tensor) else x for x in values]


def sources_before(moment: int, tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors from before a `dim.now()` that these follow from, such as those that a branch takes from outside."""
    found: dict[History, Tensor] = {}
    pending, seen = with_history(tensors), set()
    while pending:
        x = pending.pop()
        if x.history.step.moment < moment:
            found.setdefault(x.history, x)
        elif x.history.step not in seen:
            seen.add(x.history.step)
            pending += x.history.step.sources
    return list(found.values())
