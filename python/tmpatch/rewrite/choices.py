"""Which nodes the user wants kept as they are, and which rewritten whatever the target trusts."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph.node import KEPT, Node, describe_location
from tmpatch.report import printable

Choice = Literal["keep", "native", "expand"]
STAYS = ("keep", "native")
Identity = tuple[str, str, str]
"""A node's name, domain and op."""
EVERY_NODE = "all"


@dataclass(frozen=True)
class Choices:
    """Each entry is a node's name, `domain.Op`, `Op` or `all`. For a node, the first of those that is there counts."""

    keep: frozenset[str] = frozenset()
    expand: frozenset[str] = frozenset()
    native: frozenset[str] = frozenset()
    """The ops that the target keeps, unless the user says otherwise."""

    def __post_init__(self) -> None:
        if both := self.keep & self.expand:
            raise TmpatchError(f"'{printable(min(both))}' cannot be both kept and expanded")

    @property
    def are_given(self) -> bool:
        return bool(self.keep or self.expand)

    def for_node(self, node: Node) -> Choice | None:
        """The user's `keep` is about the model's own nodes. A native op stays, whoever has built it."""
        is_marked = KEPT in (node.mlir_attributes or ())
        if not (self.keep or self.expand or self.native):
            return "keep" if is_marked else None
        name = "" if node.source is None else describe_location(node.source)[0]
        choice = self._for_identity((name, node.domain, node.op), node.source is not None)
        return "keep" if is_marked and choice != "expand" else choice

    def keeps_call(self, call: Identity) -> bool:
        """Whether a call of one of the model's local functions stays, and is not inlined."""
        return self._for_identity(call, True) in STAYS

    def _for_identity(self, node: Identity, is_the_models: bool) -> Choice | None:
        for selectors in _selectors(*node):
            keeps = is_the_models and not self.keep.isdisjoint(selectors)
            expands = not self.expand.isdisjoint(selectors)
            if keeps and expands:
                raise Unsupported("it is chosen both to be kept and to be expanded")
            if keeps or expands:
                return "keep" if keeps else "expand"
        # A target that has the standard's Attention need not have another domain's.
        _, domain, op = node
        return "native" if self.native & {*_qualified(domain, op), *([] if domain else [op])} else None

    def require_matches(self, nodes: Iterable[Identity]) -> None:
        """Raise unless every entry matches one of these nodes."""
        known = _all_selectors(nodes)
        for verb, entries in (("keep", self.keep), ("expand", self.expand)):
            if unmatched := entries - known - {EVERY_NODE}:
                close = difflib.get_close_matches(min(unmatched), known, 1)
                hint = f"; did you mean '{close[0]}'?" if close else ""
                raise TmpatchError(
                    printable(f"nothing to {verb}: no op or node is called '{min(unmatched)}'{hint}")
                )

    def may_keep(self, nodes: Iterable[Identity]) -> bool:
        return not _all_selectors(nodes).isdisjoint(self.keep | self.native)


def _all_selectors(nodes: Iterable[Identity]) -> set[str]:
    return {each for node in set(nodes) for selectors in _selectors(*node) for each in selectors}


def _selectors(name: str, domain: str, op: str) -> list[list[str]]:
    """The ways to mean a node, the most particular first."""
    return [[name] if name else [], _qualified(domain, op), [op], [EVERY_NODE]]


def _qualified(domain: str, op: str) -> list[str]:
    return [f"{domain or 'ai.onnx'}{separator}{op}" for separator in (".", ":", "::")]
