"""What IREE's compiler makes of a CPU's name."""

from __future__ import annotations

import functools
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from tmpatch.backends.iree.flags import HOST, command_flags
from tmpatch.backends.iree.host import host_identity
from tmpatch.backends.iree.metadata import Build
from tmpatch.backends.iree.tools import require_iree
from tmpatch.errors import TmpatchError
from tmpatch.report import printable

_TARGET = "iree-llvmcpu-target-"
_ARCHITECTURES = ("x86_64", "aarch64", "riscv64")


@dataclass(frozen=True)
class Cpu:
    triple: str
    features: tuple[str, ...]
    """As LLVM names them, such as `avx2`."""
    flags: tuple[str, ...] = ()
    """What `iree-compile` needs besides the name, for a CPU of another architecture than this machine's."""


def describe_cpu(name: str = HOST, flags: Sequence[str] = ()) -> Cpu:
    """`flags` are further ones for `iree-compile`, of which those that name the target count."""
    return _described(name, _of_target(flags))


def describe_build(name: str, flags: Sequence[str]) -> Build:
    cpu = describe_cpu(name, flags)
    host = host_identity() if name == HOST and not _of_target(flags) else ""
    return Build(version("iree-base-compiler"), cpu.triple, list(cpu.features), host)


def _of_target(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple(flag for flag in flags if flag.lstrip("-").startswith(_TARGET))


@functools.cache
def _described(name: str, given: tuple[str, ...]) -> Cpu:
    require_iree("compiler")
    from iree.compiler.tools.binaries import find_tool

    triples = [(f"--{_TARGET}triple={each}-unknown-linux-gnu",) for each in _ARCHITECTURES]
    for triple in [(), *triples]:
        flags = command_flags(triple, name, given)
        command = [find_tool("iree-compile"), "-", "--compile-to=preprocessing", *flags]
        done = subprocess.run(command, input="module {}", capture_output=True, text=True)
        found = re.search(r'cpu_features = "([^"]*)".*target_triple = "([^"]*)"', done.stdout)
        if found and "not a recognized processor" not in done.stderr:
            return Cpu(
                found[2], tuple(each[1:] for each in found[1].split(",") if each.startswith("+")), triple
            )
    raise TmpatchError(
        printable(
            f"IREE cannot compile for the CPU {name!r}{''.join(f' {flag}' for flag in given)}: it is not a "
            "recognized processor. Use LLVM's name, such as x86-64-v3, znver4, cortex-a72 or neoverse-n1"
        )
    )
