"""How a function becomes a rule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from tmpatch.errors import InvalidModel, Unsupported

if TYPE_CHECKING:
    from tmpatch.ir.node import Node

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class Verdict:
    """What the running rule has said about stock; None if nothing."""

    stock_is_right: bool | None = None


verdict: ContextVar[Verdict] = ContextVar("tmpatch_verdict")


def leave_to_stock(condition: object = True) -> None:
    """Say that stock converts this node right if the condition holds, and then keep the node as it is.

    The rule goes on either way, since its results are how the driver learns the node's types. If it is called
    more than once, every condition must hold.
    """
    said = verdict.get()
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

    def witness_text(self) -> str | None:
        """The witness in ONNX's text format. A bare graph gets `witness_opset`."""
        if self.witness is None or self.witness.lstrip().startswith("<"):
            return self.witness
        opsets = {"": 21, self.domain: self.witness_opset}
        imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
        return f"<ir_version: 10, opset_import: [{imports}]>\nwitness {self.witness.strip()}"

    @functools.cached_property
    def _signature(self) -> tuple[int, int | None, dict[str, bool], bool]:
        """Inputs without a default, the most inputs, whether each keyword has a default, and whether it takes any."""
        parameters = inspect.signature(self.function).parameters.values()
        inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        keywords = {p.name: p.default is not p.empty for p in parameters if p.kind is p.KEYWORD_ONLY}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return (
            sum(p.default is p.empty for p in inputs),
            None if variadic else len(inputs),
            keywords,
            takes_any,
        )

    def bind(self, node: Node, defaults: Mapping[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for a node. Without a schema's `defaults`, the function's signature is the schema."""
        required, most, keywords, takes_any = self._signature
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if most is not None and len(inputs) > most:
            raise InvalidModel(f"it has {len(inputs)} inputs, but takes at most {most}")
        inputs += [None] * (required - len(inputs))
        if defaults is None and any(x is None for x in inputs[:required]):
            raise InvalidModel(f"its first {required} inputs are required")
        arguments = dict(node.attributes)
        if not takes_any and (unknown := arguments.keys() - keywords.keys()):
            # An attribute is never ignored: that is how stock came by many of its wrong numbers.
            raise Unsupported(f"the rule {self.name} does not know the attribute '{min(unknown)}'")
        for name, has_default in keywords.items():
            if name in arguments:
                continue
            if name == "outputs":
                arguments[name] = node.outputs
            elif defaults is not None and name in defaults:
                default = defaults[name]
                arguments[name] = list(default) if isinstance(default, list) else default
            elif not has_default:
                if defaults is None:
                    raise InvalidModel(f"the attribute '{name}' is required")
                arguments[name] = None
        return inputs, arguments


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
    """Rules that share a `tmpatch-opt` flag. `stock_opsets` has the opset below which stock skips an op."""

    flag: str
    summary: str
    domain: str = ""
    stock_opsets: Mapping[str, int] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)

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
                )
            )
            return function

        return decorate

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)
