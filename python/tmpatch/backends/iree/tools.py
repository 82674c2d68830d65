"""Whether IREE is installed. Running a compiled file needs only its runtime."""

from __future__ import annotations

import importlib.util

from tmpatch.errors import NotInstalled

_BOTH = ("compiler", "runtime")


def has_iree(*parts: str) -> bool:
    return all(map(importlib.util.find_spec, ["iree", *(f"iree.{part}" for part in parts or _BOTH)]))


def require_iree(*parts: str) -> None:
    if not has_iree(*parts):
        raise NotInstalled("IREE is not installed; install tmpatch with its `iree` extra")
