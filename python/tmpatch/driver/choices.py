"""`--keep` and `--expand` as people type them: lists with commas, of names that may hold commas too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tmpatch.driver.options import Options
from tmpatch.errors import TmpatchError
from tmpatch.rewrite.choices import Choices

if TYPE_CHECKING:
    from onnx import NodeProto


def split_choices(options: Options, node_names: Iterable[str]) -> Options:
    """Split at each comma that is not inside the name of a node. The names are read only if there is one."""
    if not any("," in text for text in (*options.keep, *options.expand)):
        return options
    names = set(node_names)
    return replace(options, keep=_split_all(options.keep, names), expand=_split_all(options.expand, names))


def narrow_choices(options: Options, part: Iterable[NodeProto], whole: Iterable[NodeProto]) -> Options:
    """For some of a model's nodes: without the choices that only the others match."""
    nodes = [(node.name, node.domain, node.op_type) for node in part]
    split = split_choices(options, (node.name for node in whole))
    return replace(
        options,
        keep=[choice for choice in split.keep if _matches_any(choice, nodes)],
        expand=[choice for choice in split.expand if _matches_any(choice, nodes)],
    )


def _matches_any(choice: str, nodes: Sequence[tuple[str, str, str]]) -> bool:
    try:
        Choices(expand=frozenset([choice])).require_matches(nodes)
    except TmpatchError:
        return False
    return True


def _split_all(lists: Iterable[str], names: Collection[str]) -> list[str]:
    return [choice for text in lists for choice in _split(text, names)]


def _split(text: str, names: Collection[str]) -> list[str]:
    pieces, found = text.split(","), []
    while pieces:
        length = next((n for n in range(len(pieces), 1, -1) if ",".join(pieces[:n]) in names), 1)
        found.append(",".join(pieces[:length]))
        del pieces[:length]
    return [choice if choice in names else choice.strip() for choice in found]
