"""How a function becomes a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tmpatch.graph import trace

_Function = TypeVar("_Function", bound=Callable[..., Any])


def leave_to_stock(condition: object = True) -> None:
    """Say that stock converts this node right if the condition holds, and then keep the node as it is.

    The rule goes on either way, since its results are how the driver learns the node's types. If it is called
    more than once, every condition must hold. The built-in rules leave this to the target.
    """
    said = trace.frame()
    said.stock_is_right = said.stock_is_right is not False and bool(condition)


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
    reason: str
    witness: str | None
    witness_opset: int
    stock_since: int
    same_as_standard: bool
    judged_by_target: bool = False

    def witness_text(self) -> str | None:
        """The witness in ONNX's text format."""
        return witness_model(self.witness, self.domain, self.witness_opset)


def witness_model(witness: str | None, domain: str, opset: int) -> str | None:
    """A witness in ONNX's text format. A bare graph gets a header."""
    if witness is None or witness.lstrip().startswith("<"):
        return witness
    imports = ", ".join(f'"{name}": {version}' for name, version in {"": 21, domain: opset}.items())
    return f"<ir_version: 10, opset_import: [{imports}]>\nwitness {witness.strip()}"


def rule(
    op: str,
    versions: int | Iterable[int],
    *,
    domain: str = "",
    flag: str | None = None,
    reason: str = "",
    witness: str | None = None,
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule for these exact schema versions of an op. Its flag is its name, unless given."""

    def decorate(function: Callable[..., Any]) -> Rule:
        summary = (function.__doc__ or f"Rewrite {op}").strip().partition("\n")[0]
        rules = RuleSet(flag or function.__name__.replace("_", "-"), summary, domain=domain)
        rules.rule(op, versions, reason=reason, witness=witness)(function)
        return rules.rules[0]

    return decorate


@dataclass
class RuleSet:
    """Rules that share a `tmpatch-opt` flag.

    `stock_opsets` has the opset below which stock skips an op, where the target does not know it. If the rules are
    `judged_by_target`, the target says which of their nodes stay; otherwise they do, by `leave_to_stock`.
    """

    flag: str
    summary: str
    domain: str = ""
    stock_opsets: Mapping[str, int] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    judged_by_target: bool = False

    def rule(
        self,
        op: str,
        versions: int | Iterable[int],
        *,
        domain: str | None = None,
        name: str | None = None,
        reason: str = "",
        witness: str | None = None,
        witness_opset: int | None = None,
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
                    reason=reason,
                    witness=witness,
                    witness_opset=witness_opset or max(exact),
                    stock_since=self.stock_opsets.get(op, 1),
                    same_as_standard=same_as_standard,
                    judged_by_target=self.judged_by_target,
                )
            )
            return function

        return decorate

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)
