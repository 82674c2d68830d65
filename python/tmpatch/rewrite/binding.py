"""Calls a Python function on a node: inputs by position, and attributes by keyword."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph.node import Node

Arguments = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True)
class _Parameters:
    required_inputs: int
    most_inputs: int | None
    has_default: dict[str, bool]
    """For each keyword."""
    takes_any_keyword: bool


@functools.cache
def _parameters(function: Callable[..., Any]) -> _Parameters:
    parameters = inspect.signature(function).parameters.values()
    inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return _Parameters(
        sum(p.default is p.empty for p in inputs),
        None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(inputs),
        {p.name: p.default is not p.empty for p in parameters if p.kind is p.KEYWORD_ONLY},
        any(p.kind is p.VAR_KEYWORD for p in parameters),
    )


def keywords_of(function: Callable[..., Any]) -> Collection[str]:
    return _parameters(function).has_default.keys()


def bind_rule(
    function: Callable[..., Any], name: str, node: Node, defaults: Mapping[str, Any] | None
) -> Arguments:
    """A rule must take all that its node has. Without a schema's `defaults`, its signature is the schema."""
    parameters = _parameters(function)
    inputs, required, most = _inputs(node, parameters), parameters.required_inputs, parameters.most_inputs
    if most is not None and len(inputs) > most:
        raise InvalidModel(f"it has {len(inputs)} inputs, but takes at most {most}")
    if defaults is None and any(x is None for x in inputs[:required]):
        raise InvalidModel(f"its first {required} inputs are required")
    if not parameters.takes_any_keyword and (unknown := node.attributes.keys() - parameters.has_default):
        # An attribute is never ignored: that is how stock came by many of its wrong numbers.
        raise Unsupported(f"the rule {name} does not know the attribute '{min(unknown)}'")
    return inputs, _completed(dict(node.attributes), node, parameters, defaults)


def bind_predicate(
    function: Callable[..., Any], node: Node, defaults: Mapping[str, Any], **extras: Any
) -> Arguments:
    """A target's predicate or spelling takes only what it asks for."""
    parameters = _parameters(function)
    offered = node.attributes | extras
    named = {k: v for k, v in offered.items() if parameters.takes_any_keyword or k in parameters.has_default}
    return _inputs(node, parameters)[: parameters.most_inputs], _completed(named, node, parameters, defaults)


def _inputs(node: Node, parameters: _Parameters) -> list[Any]:
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs + [None] * (parameters.required_inputs - len(inputs))


def _completed(
    keywords: dict[str, Any], node: Node, parameters: _Parameters, defaults: Mapping[str, Any] | None
) -> dict[str, Any]:
    for name, has_default in parameters.has_default.items():
        if name in keywords:
            continue
        if name == "outputs":
            keywords[name] = node.outputs
        elif defaults is not None and name in defaults:
            default = defaults[name]
            keywords[name] = list(default) if isinstance(default, list) else default
        elif not has_default:
            if defaults is None:
                raise InvalidModel(f"the attribute '{name}' is required")
            keywords[name] = None
    return keywords
