"""What IREE's compiler makes of a CPU's name."""

from __future__ import annotations

import functools
import re
import subprocess
from dataclasses import dataclass

from tmpatch.backends.iree.flags import HOST, command_flags
from tmpatch.backends.iree.tools import require_iree
from tmpatch.errors import TmpatchError
from tmpatch.report import printable


@dataclass(frozen=True)
class Cpu:
    triple: str
    features: tuple[str, ...]
    """As LLVM names them, such as `avx2`."""


@functools.cache
def describe_cpu(name: str = HOST, flags: tuple[str, ...] = ()) -> Cpu:
    """`flags` are further ones for `iree-compile`, of which those that name the target count."""
    require_iree("compiler")
    from iree.compiler.tools.binaries import find_tool

    given = [flag for flag in flags if flag.lstrip("-").startswith("iree-llvmcpu-target-")]
    command = [find_tool("iree-compile"), "-", "--compile-to=preprocessing", *command_flags((), name, given)]
    done = subprocess.run(command, input="module {}", capture_output=True, text=True)
    found = re.search(r'cpu_features = "([^"]*)".*target_triple = "([^"]*)"', done.stdout)
    if found is None or "not a recognized processor" in done.stderr:
        raise TmpatchError(
            printable(f"IREE cannot compile for the CPU {name!r}: {done.stderr.strip()[:300]}")
        )
    return Cpu(found[2], tuple(each[1:] for each in found[1].split(",") if each.startswith("+")))
