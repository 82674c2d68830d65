"""`--keep` and `--expand` as people type them: lists with commas, of names that may hold commas too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from tmpatch.backends.mlir.pipeline import find_ops
from tmpatch.errors import TmpatchError
from tmpatch.graph.node import describe_location
from tmpatch.rewrite.choices import Choices

if TYPE_CHECKING:
    from torch_mlir import ir

Names = str | Iterable[str]


def as_tuple(choices: Names) -> tuple[str, ...]:
    return (choices,) if isinstance(choices, str) else tuple(choices)


def split_choices(choices: Names, module: Callable[[], ir.Module]) -> list[str]:
    """Split at each comma that is not inside the name of a node. `module` is called only if there is one."""
    lists = as_tuple(choices)
    if not any("," in text for text in lists):
        return list(lists)
    names = {describe_location(op)[0] for op in find_ops(module(), "torch.operator")}
    return [choice for text in lists for choice in _split(text, names)]


def matches_any(choice: str, nodes: Iterable[tuple[str, str, str]]) -> bool:
    """Each node is (name, domain, op)."""
    try:
        Choices(expand=frozenset([choice])).require_matches(nodes)
    except TmpatchError:
        return False
    return True


def _split(text: str, names: Collection[str]) -> list[str]:
    pieces, found = text.split(","), []
    while pieces:
        length = next((n for n in range(len(pieces), 1, -1) if ",".join(pieces[:n]) in names), 1)
        found.append(",".join(pieces[:length]))
        del pieces[:length]
    return [choice if choice in names else choice.strip() for choice in found]
