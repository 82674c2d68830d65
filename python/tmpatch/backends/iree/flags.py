"""Every flag that tmpatch gives to `iree-compile`."""

from __future__ import annotations

from collections.abc import Sequence

HOST = "host"

ALWAYS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-input-demote-i64-to-i32=false",
    "--iree-opt-strip-assertions=false",  # An optimisation level would turn this on, and remove the guards.
    # These keep the build's temporary paths out of the file.
    "--iree-hal-executable-debug-level=0",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-vm-bytecode-module-strip-source-map=true",
)

NO_EVALUATION = "--iree-opt-const-eval=false"
"""Weights are folded and packed already, and evaluating the rest in the compiler takes longer than all else."""

ATTEMPTS: tuple[tuple[str, ...], ...] = (
    (NO_EVALUATION,),
    ("--iree-global-opt-use-im2col-for-convs=true",),
)
"""Fastest first. Each is tried only if the one before it does not compile, or would be wrong."""

SYSTEM_LINKER = ("--iree-llvmcpu-link-embedded=false",)
"""For the float64 functions that IREE's own maths library lacks. The file then needs the system's."""

_ELSEWHERE = (
    *("iree-hal-target-device", "iree-hal-target-backends", "iree-hal-local-target-device-backends"),
    *(
        "iree-llvmcpu-link-static",
        "compile-to",
        "compile-mode",
        "output-format",
        "iree-vm-bytecode-module-output-format",
    ),
)


def command_flags(chosen: Sequence[str], cpu: str = HOST, given: Sequence[str] = ()) -> tuple[str, ...]:
    """A flag that the user has `given` takes the place of ours of that name."""
    taken = set(map(_name, given))
    ours = (*ALWAYS, f"--iree-llvmcpu-target-cpu={cpu}", *chosen)
    return (*(flag for flag in ours if _name(flag) not in taken), *given)


def leaves_the_cpu(given: Sequence[str]) -> str:
    """The first of these flags that asks for another device, or for something that is no compiled file."""
    return next((flag for flag in given if _name(flag) in _ELSEWHERE and flag not in ALWAYS), "")


def _name(flag: str) -> str:
    return flag.lstrip("-").partition("=")[0]
