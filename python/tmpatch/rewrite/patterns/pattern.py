"""How a function becomes a pattern."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tmpatch.rewrite.patterns.terms import Alternatives, Term, Variable


@dataclass(frozen=True, eq=False)
class Pattern:
    """The ops to look for, and a function that builds what they compute together."""

    function: Callable[..., Any]
    term: Term
    name: str
    flag: str
    summary: str
    is_optional: bool
    shared: frozenset[str]


def pattern(
    *forms: Callable[..., Term], flag: str | None = None, optional: bool = False, shared: Iterable[str] = ()
) -> Callable[[Callable[..., Any]], Pattern]:
    """Make a pattern of any of these forms. Each is a function from variables to the ops that are matched.

    One that is `optional` runs only for the targets that list it, or by its flag. The ops that are `shared` may
    have users outside the match, for whom they are then computed too.
    """
    term = Alternatives(tuple(form(*map(_variable, _inputs(form))) for form in forms))
    if not forms or not all(isinstance(each, Term) and any(each.roots()) for each in term.terms):
        raise TypeError("a pattern needs the ops that it is for, as in pattern(lambda x: match.Relu(x))")

    def decorate(function: Callable[..., Any]) -> Pattern:
        name = function.__name__
        variables = {each.name for form in forms for each in _inputs(form)}
        if unknown := [each.name for each in _inputs(function) if each.name not in variables]:
            raise TypeError(f"{name} takes {unknown[0]}, which is no variable of its pattern")
        summary = (function.__doc__ or f"Apply the pattern {name}").strip().partition("\n")[0]
        return Pattern(
            function, term, name, flag or name.replace("_", "-"), summary, optional, frozenset(shared)
        )

    return decorate


def _inputs(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [each for each in parameters if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]


def _variable(parameter: inspect.Parameter) -> Variable:
    return Variable(parameter.name, parameter.kind is parameter.VAR_POSITIONAL)
