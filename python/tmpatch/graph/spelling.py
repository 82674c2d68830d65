"""Lets the target build a function or an op in a way of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from tmpatch.errors import NotApplicable
from tmpatch.graph import trace

_P = ParamSpec("_P")
_R = TypeVar("_R")


def spellable(plain: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let targets replace this function, by `Target.spells`."""

    @functools.wraps(plain)
    def spelt(*args: _P.args, **keywords: _P.kwargs) -> _R:
        result = respelt(spelt, args, keywords)
        return plain(*args, **keywords) if result is NotImplemented else result

    vars(spelt)["is_spellable"] = True
    return spelt


def respelt(key: Hashable, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The result of the first of the target's spellings that takes the call, or else NotImplemented."""
    frame = trace.frame()
    for spelling in frame.vocabulary.spellings.get(key, ()):
        try:
            result = spelling.build(*args, **keywords)
        except NotApplicable:
            continue
        if isinstance(key, str):
            frame.note_respelt(key, spelling.depth)
        return result
    return NotImplemented


def target_option(name: str) -> Any:
    """An option of the target that is being built for, as given to `Target.derive`."""
    return trace.frame().vocabulary.options[name]


def target_name() -> str:
    """Without its options."""
    return trace.frame().vocabulary.target.partition(":")[0]
