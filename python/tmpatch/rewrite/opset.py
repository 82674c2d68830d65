"""A function's opset, and when it is safe to raise it.

Stock skips many converters below some opset, though the op means the same there. A function has one opset, so
raising it changes how every op in it is read. It is raised only as far as each op that stays means the same at
the old and at the new opset. An op that does not is rewritten by the rule for its own version instead.
"""

from __future__ import annotations

from tmpatch.errors import InvalidModel
from tmpatch.graph.node import OPSET, Node
from tmpatch.rewrite.rule import Rule
from tmpatch.rewrite.schema import find_schema


class Opset:
    def __init__(self, original: int, may_rise: bool) -> None:
        self.original = self.raised = original
        self._may_rise = may_rise
        self._staying: list[tuple[Node, Rule | None]] = []

    def admit(self, node: Node, rule: Rule, floor: int) -> bool:
        """Whether stock, which skips it below `floor`, will read the node as its rule does. If so, it is noted."""
        wanted = max(self.raised, floor)
        if not (_means_the_same(node, rule, self.original) and _means_the_same(node, rule, wanted)):
            return False
        if wanted > self.raised:
            if not self._may_rise or self._misread(wanted):
                return False
            self.raised = wanted
        self._staying.append((node, rule))
        return True

    def keep_unvouched(self, node: Node) -> bool:
        """Note a node that stays though no rule vouches for it. False if the raised opset would misread it."""
        self._staying.append((node, None))
        return _means_the_same(node, None, self.raised)

    def final(self) -> int:
        return self.original if self.raised == self.original or self._misread(self.raised) else self.raised

    def _misread(self, opset: int) -> bool:
        return not all(_means_the_same(node, rule, opset) for node, rule in self._staying)


def _means_the_same(node: Node, rule: Rule | None, opset: int) -> bool:
    """Rules never see the version, so two that one rule is for differ only in defaults and in what is valid."""
    if opset == node.opset or node.domain or OPSET in (node.mlir_attributes or ()):
        return True
    old, new = find_schema("", node.op, node.opset), find_schema("", node.op, opset)
    if old is new:
        return True
    if old is None or new is None or rule is None or new.version not in rule.versions:
        return False
    try:
        new.check(node)
    except InvalidModel:
        return False
    unset = (old.defaults.keys() & new.defaults.keys()) - node.attributes.keys()
    return all(old.defaults[name] == new.defaults[name] for name in unset)
