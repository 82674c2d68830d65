"""Finds where IREE's VM would overwrite a value as it jumps.

A jump copies its arguments one register at a time. IREE orders the copies without seeing that a 32-bit value can lie
in half of a 64-bit one. Which registers it takes shows only in the compiled file.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable, Iterator

from tmpatch.backends.iree.tools import require_iree
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.private_apis import iree_runtime_tool

_JUMP = re.compile(r"\^bb\d+\(([^)]*)\)")
_COPY = re.compile(r"%i(\d+)->%i(\d+)")
_TARGET = r"\^bb\d+\((%[irR]\d+->%[irR]\d+(, )?)*\)"
_WITH_BLOCKS = re.compile(
    rf"\^bb\d+:|vm\.(br|cond_br %i\d+,) {_TARGET}(, {_TARGET})?|vm\.call\S*\.yieldable .*"
)
_REGISTER = re.compile(r"%i(?:\d+:)?(\d+)")


def overwrites_a_register(vmfb: StrPath) -> bool:
    require_iree("runtime")
    with subprocess.Popen(
        [iree_runtime_tool("iree-dump-module"), "--output=disassembly", vmfb],
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        code = "".join(line for line in process.stdout if not line.startswith("vm.rodata"))
    if process.returncode or not is_understood(code):
        raise TmpatchError(
            "tmpatch cannot read what iree-dump-module makes of the file, so its jumps cannot be checked"
        )
    return any(map(reads_what_it_overwrote, code.split("\nvm.func ")))


def is_understood(code: str) -> bool:
    """A disassembly in another syntax would show no fault."""
    lines = [line.strip() for line in code.splitlines() if "^bb" in line]
    return "\nvm.func " in code and "^bb0:" in lines and all(map(_WITH_BLOCKS.fullmatch, lines))


def reads_what_it_overwrote(function: str) -> bool:
    """A swap rightly reads what it wrote, but to a spare register, above all that the function's other ops use."""
    highest = max(map(int, _REGISTER.findall(_JUMP.sub("", function))), default=-1)
    return any(
        register <= highest for jump in _JUMP.findall(function) for register in _reread(_COPY.findall(jump))
    )


def _reread(copies: Iterable[tuple[str, str]]) -> Iterator[int]:
    written = set()
    for source, destination in copies:
        if source in written:
            yield int(source)
        written.add(destination)
