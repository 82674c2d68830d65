"""How a function becomes a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Rule:
    """A function with an ONNX op's signature, and the nodes that it is for."""

    function: Callable[..., Any]
    op: str
    versions: tuple[int, ...]
    domain: str
    name: str
    flag: str
    summary: str
    same_as_standard: bool


def rule(
    op: str, versions: int | Iterable[int], *, domain: str = "", flag: str | None = None
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule for these exact schema versions of an op. Its flag is its name, unless given."""

    def decorate(function: Callable[..., Any]) -> Rule:
        summary = (function.__doc__ or f"Rewrite {op}").strip().partition("\n")[0]
        rules = RuleSet(flag or function.__name__.replace("_", "-"), summary, domain=domain)
        rules.rule(op, versions)(function)
        return rules.rules[0]

    return decorate


@dataclass
class RuleSet:
    """Rules that share a `tmpatch-opt` flag."""

    flag: str
    summary: str
    domain: str = ""
    rules: list[Rule] = field(default_factory=list)

    def rule(
        self,
        op: str,
        versions: int | Iterable[int],
        *,
        domain: str | None = None,
        name: str | None = None,
        same_as_standard: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Add a rule, and leave the function as it is, so that it can serve several ops.

        `same_as_standard` says that this op of another domain means what the standard's op of that name does.
        """
        exact = (versions,) if isinstance(versions, int) else tuple(versions)
        if not exact or not all(isinstance(version, int) for version in exact):
            raise TypeError(f'a rule needs the schema versions that it is for, as in rule("{op}", (13, 14))')

        def decorate(function: _Function) -> _Function:
            where = self.domain if domain is None else domain
            self.rules.append(
                Rule(
                    function=function,
                    op=op,
                    versions=exact,
                    domain="" if where == "ai.onnx" else where,
                    name=name or function.__name__.strip("_"),
                    flag=self.flag,
                    summary=self.summary,
                    same_as_standard=same_as_standard,
                )
            )
            return function

        return decorate

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)
