"""The options of tmpatch's own passes, in MLIR's syntax: `target=tosa keep=Attention,Foo expand=all`."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass

from tmpatch.errors import TmpatchError

_NAMES = ("target", "keep", "expand")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_ENCLOSED = re.compile(r""""([^"]*)"|'([^']*)'|\{([^{}]*)\}""")


@dataclass(frozen=True)
class PassOptions:
    target: str | None = None
    keep: tuple[str, ...] = ()
    expand: tuple[str, ...] = ()


def parse_options(flag: str, text: str, common: PassOptions) -> PassOptions:
    """`common` comes from the command's own flags: its lists are added to, and its target is the default."""
    given: dict[str, list[str]] = {name: [] for name in _NAMES}
    for option in split_outside_brackets(text, " \t\n"):
        name, _, value = option.partition("=")
        if name not in given:
            close = difflib.get_close_matches(name, _NAMES, n=1)
            hint = f"did you mean {close[0]}?" if close else f"its options are {', '.join(_NAMES)}"
            raise TmpatchError(f"--{flag} has no option {name!r}; {hint}")
        values = [_bare(item) for item in split_outside_brackets(_bare(value, braces_only=True), ",")]
        if not values:
            raise TmpatchError(f"the option {name} of --{flag} needs a value, as in {name}=NAME")
        # The commas stay, for only the model tells whether one is part of a node's name.
        given[name] += values if name == "target" else [",".join(values)]
    if len(set(given["target"])) > 1:
        raise TmpatchError(f"--{flag} takes one target, not {' and '.join(given['target'])}")
    target = given["target"][0] if given["target"] else common.target
    return PassOptions(target, (*common.keep, *given["keep"]), (*common.expand, *given["expand"]))


def split_outside_brackets(text: str, separators: str) -> list[str]:
    """Split at the separators that no bracket or quote encloses."""
    elements = [""]
    expected: list[str] = []
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        if token in separators and not expected:
            elements.append("")
            continue
        elements[-1] += token
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not expected or expected.pop() != token):
            raise TmpatchError(f"unexpected {token!r} in the pass pipeline {text!r}")
    if expected:
        raise TmpatchError(f"missing {expected[-1]!r} in the pass pipeline {text!r}")
    return [element.strip() for element in elements if element.strip()]


def _bare(value: str, *, braces_only: bool = False) -> str:
    """Without the quotes or braces around it."""
    enclosed = _ENCLOSED.fullmatch(value)
    return value[1:-1] if enclosed and (value[0] == "{" or not braces_only) else value
