"""Options after a target's name, as in `tosa:unroll-limit=2000:profiles=pro_int+pro_fp`."""

from __future__ import annotations

import functools
from typing import Any

from tmpatch.errors import TmpatchError
from tmpatch.targets.target import Target

SEPARATOR = ":"


@functools.cache
def with_options(target: Target, name: str) -> Target:
    """`name` is the target's own, with the options after it."""
    options = {}
    for option in name.split(SEPARATOR)[1:]:
        spelt, has_value, text = option.partition("=")
        key = spelt.replace("-", "_")
        if key not in target.options:
            known = ", ".join(each.replace("_", "-") for each in target.options) or "none"
            raise TmpatchError(f"the target {target.name} has no option {spelt!r}; it has {known}")
        options[key] = _value(spelt, text if has_value else None, target.options[key])
    return target.derive(name, summary=target.summary, options=options)


def _value(name: str, text: str | None, default: Any) -> Any:
    """Of the kind that the default is."""
    if isinstance(default, bool):
        if text not in (None, "true", "false"):
            raise TmpatchError(f"the option {name} is true or false, not {text!r}")
        return text != "false"
    if text is None:
        raise TmpatchError(f"the option {name} needs a value")
    if isinstance(default, int):
        if not text.isdecimal():
            raise TmpatchError(f"the option {name} needs a whole number, not {text!r}")
        return int(text)
    return tuple(filter(None, text.split("+"))) if isinstance(default, tuple) else text
