"""Lets the target build a function or an op in a way of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from tmpatch.errors import NotApplicable
from tmpatch.graph import trace

_P = ParamSpec("_P")
_R = TypeVar("_R")


def spellable(plain: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let targets replace this function, by `Target.spells`.

    A gradient is taken of the plain form, so that is built wherever one passes, unless the function is
    `differentiable` too.
    """

    @functools.wraps(plain)
    def spelt(*args: _P.args, **keywords: _P.kwargs) -> _R:
        is_plain = spelt not in trace.frame().vocabulary.spellings or has_history(args, only_floats=True)
        result = NotImplemented if is_plain else respelt(spelt, args, keywords)
        return plain(*args, **keywords) if result is NotImplemented else result

    vars(spelt)["spelt_as"] = spelt  # which a wrapper round it inherits
    return spelt


def has_history(values: Iterable[Any], only_floats: bool = False) -> bool:
    """Whether a tensor among these, or in a list among them, follows from the variable of a gradient."""
    for x in values:
        if type(x) in (list, tuple):
            if has_history(x, only_floats):
                return True
        elif getattr(x, "history", None) and (x.dtype.is_float or not only_floats):
            return True
    return False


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
