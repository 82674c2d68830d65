"""Every flag that tmpatch gives to `iree-compile`."""

from __future__ import annotations

from collections.abc import Sequence

HOST = "host"

ALWAYS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-input-demote-i64-to-i32=false",
)

# Without this, convolutions are about five times as slow.
_IM2COL = "--iree-global-opt-use-im2col-for-convs=true"

ATTEMPTS: tuple[tuple[str, ...], ...] = (
    ("--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all", _IM2COL),
    (_IM2COL,),
)
"""Fastest first. Each is tried only if the one before it does not compile."""

SYSTEM_LINKER = ("--iree-llvmcpu-link-embedded=false",)
"""For the float64 functions that IREE's own maths library lacks. The file then needs the system's."""


def command_flags(chosen: Sequence[str], cpu: str = HOST, given: Sequence[str] = ()) -> tuple[str, ...]:
    """A flag that the user has `given` takes the place of ours of that name."""
    taken = set(map(_name, given))
    ours = (*ALWAYS, f"--iree-llvmcpu-target-cpu={cpu}", *chosen)
    return (*(flag for flag in ours if _name(flag) not in taken), *given)


def _name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]
