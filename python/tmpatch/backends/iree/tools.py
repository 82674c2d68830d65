"""Whether IREE is installed. Running a compiled file needs only its runtime."""

from __future__ import annotations

import importlib.util
from importlib.metadata import version

from tmpatch.errors import NotInstalled

TESTED_RELEASE = "3.14"

_BOTH = ("compiler", "runtime")


def has_iree(*parts: str) -> bool:
    return all(map(importlib.util.find_spec, ["iree", *(f"iree.{part}" for part in parts or _BOTH)]))


def require_iree(*parts: str) -> None:
    if not has_iree(*parts):
        raise NotInstalled("IREE is not installed; install tmpatch with its `iree` extra")


def require_tested_compiler() -> None:
    """Each release has faults of its own, and pip's cap is easily overridden."""
    require_iree("compiler")
    if not (installed := version("iree-base-compiler")).startswith(f"{TESTED_RELEASE}."):
        raise NotInstalled(
            f"tmpatch knows the faults of IREE {TESTED_RELEASE}, and not those of {installed}; "
            "install tmpatch with its `iree` extra"
        )
