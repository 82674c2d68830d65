"""Whether this machine can run a compiled file. IREE's runtime does not ask, and dies of an unknown instruction."""

from __future__ import annotations

import functools
import hashlib
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from tmpatch.backends.iree.metadata import Build
from tmpatch.errors import TmpatchError
from tmpatch.private_apis import iree_runtime_tool
from tmpatch.report import printable

_ARCHITECTURES = {"arm64": "aarch64", "amd64": "x86_64"}
_IDENTIFYING = ("model name", "flags", "CPU implementer", "CPU part", "Features", "isa")
# Features that LLVM uses unasked and `iree-cpuinfo` does not report, with Linux's names for them.
_LINUX_NAMES = {
    "avxvnni": "avx_vnni",
    "bmi": "bmi1",
    "bmi2": "bmi2",
    "gfni": "gfni",
    "lzcnt": "abm",
    "movbe": "movbe",
    "popcnt": "popcnt",
    "tbm": "tbm",
}


def host_identity() -> str:
    """Equal on machines with the same kind of CPU."""
    facts = [_cpuinfo().get(key) for key in _IDENTIFYING] if _cpuinfo() else platform.node()
    return hashlib.sha256(repr((platform.machine(), facts)).encode()).hexdigest()[:16]


def require_runnable(build: Build, name: str) -> None:
    runtime = _runtime_version()
    if _release(build.compiler) > _release(runtime):
        raise TmpatchError(
            printable(
                f"{name} was compiled by IREE {build.compiler}, which is newer than its runtime here, {runtime}; "
                "upgrade iree-base-runtime, or compile the model again"
            )
        )
    if build.host == host_identity():
        return
    wanted, ours = _architecture(build.triple.partition("-")[0]), _architecture(platform.machine())
    if wanted != ours:
        lack = f"is for {wanted}, and this machine is {ours}"
    elif missing := sorted(_absent_features().intersection(build.features)):
        lack = f"needs {', '.join(missing)}, which this CPU lacks"
    else:
        return
    raise TmpatchError(
        printable(f"{name} {lack}; compile the model again on this machine, or with a --cpu that names it")
    )


def _architecture(name: str) -> str:
    return _ARCHITECTURES.get(name.lower(), name)


def _release(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


@functools.cache
def _runtime_version() -> str:
    return version("iree-base-runtime")


@functools.cache
def _absent_features() -> frozenset[str]:
    report = subprocess.run([iree_runtime_tool("iree-cpuinfo")], capture_output=True, text=True).stdout
    flags = _cpuinfo().get("flags", "").split()
    unlisted = [feature for feature, flag in _LINUX_NAMES.items() if flags and flag not in flags]
    return frozenset([*re.findall(r"^(\S+)\s+0$", report, re.MULTILINE), *unlisted])


@functools.cache
def _cpuinfo() -> dict[str, str]:
    """Of the first core. Empty where there is no Linux."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().partition("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
