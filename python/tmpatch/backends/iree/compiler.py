"""Running `iree-compile`, with the fastest flags that work."""

from __future__ import annotations

import errno
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from torch_mlir import ir

from tmpatch.backends.iree.flags import (
    ATTEMPTS,
    HOST,
    NO_EVALUATION,
    SYSTEM_LINKER,
    command_flags,
    leaves_the_cpu,
)
from tmpatch.backends.iree.miscompiles import (
    has_jumps,
    kernel_dump,
    mixes_up_constants,
)
from tmpatch.backends.iree.registers import overwrites_a_register
from tmpatch.backends.iree.tools import require_tested_compiler
from tmpatch.backends.mlir.pipeline import one_line, write_module
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.locations import places_in_text
from tmpatch.processes.forking import BEFORE_TOOL
from tmpatch.targets.backend import Complaint, LoweringError

_ERROR = re.compile(r"error: (?:(?P<location>loc\(.*?\)): )?(?P<message>.*)")
_BAD_FLAG = re.compile(
    r"^.*(Unknown command line argument|for the --?\S+ option:|Too many positional|Internal error while "
    r"creating host target|not a recognized processor|Resolution of CPU to CPU-features).*",
    re.MULTILINE,
)
_MISSING_FUNCTION = "undefined symbol"
_WRONG_AT_LOAD = "error: IREE would mix up constants that it computes when the file is loaded"
_WRONG_IN_JUMP = "error: IREE's VM would overwrite a value in a branch or loop; pin the dynamic dims"
_PROGRESS_SECONDS = 1.0


def compile_to_file(
    module: ir.Module,
    output: StrPath,
    flags: Sequence[str] = (),
    *,
    cpu: str = HOST,
    attempts: Sequence[Sequence[str]] = ATTEMPTS,
    timeout: float | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> tuple[str, ...]:
    """Compile every public function, from IR at any level that IREE reads. Returns the flags that worked.

    `timeout` is for each attempt. Raises the last one's `LoweringError` if all fail.
    """
    require_tested_compiler()
    with tempfile.TemporaryDirectory(prefix="tmpatch-") as folder:
        source = os.path.join(folder, "model.mlirbc")
        with open(source, "wb") as file:
            write_module(module, file, bytecode=True)
        linker: tuple[str, ...] = ()
        pending = list(attempts)
        while pending:
            chosen = command_flags([*pending[0], *linker], cpu, flags)
            step = "compiling with IREE" + ", with safer flags" * (len(pending) < len(attempts))
            run = partial(_run, folder=folder, timeout=timeout, step=step, progress=progress)
            arguments = [source, *chosen, "-o", os.fspath(output)]
            code, log = _run_checked(arguments, folder, run)
            if code != 0 and (full := os.strerror(errno.ENOSPC)) in log:
                raise TmpatchError(f"cannot write the compiled file, or to the temporary folder: {full}")
            if (
                code == 0
                and not leaves_the_cpu(flags)
                and has_jumps(module)
                and overwrites_a_register(output)
            ):
                code, log = 1, _WRONG_IN_JUMP
            if bad_flag := _BAD_FLAG.search(log):
                raise TmpatchError(one_line(bad_flag[0]))
            if code == 0:
                return chosen
            if _MISSING_FUNCTION in log and not linker:
                linker = SYSTEM_LINKER
                _offer_linker(folder)
            elif log == _WRONG_AT_LOAD and NO_EVALUATION in pending[0]:
                pending[0] = [flag for flag in pending[0] if flag != NO_EVALUATION]
            else:
                del pending[0]
    raise LoweringError(_complaints(log, code))


def compile_to_bytes(
    module: ir.Module, flags: Sequence[str] = (), *, attempts: Sequence[Sequence[str]] = ATTEMPTS
) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tmpatch-") as folder:
        output = Path(folder, "model.vmfb")
        compile_to_file(module, output, flags, attempts=attempts)
        return output.read_bytes()


def _run_checked(
    arguments: list[str], folder: str, run: Callable[[list[str], Path], tuple[int | None, str]]
) -> tuple[int | None, str]:
    """As `run`, but it fails where the flags are known to give wrong numbers."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        dump, kernels = kernel_dump(arguments, scratch)
        code, log = run(arguments if dump in arguments else [*arguments, dump], kernels)
        if code == 0 and mixes_up_constants(kernels):
            return 1, _WRONG_AT_LOAD
        return code, log


def _offer_linker(folder: str) -> None:
    """IREE's own linker under the name of the system's, which a slim container lacks."""
    from iree.compiler.tools.binaries import find_tool

    script = Path(folder, "ld")
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(find_tool("iree-lld"))} -flavor gnu "$@"\n')
    script.chmod(0o700)


def _run(
    arguments: list[str],
    kernels: Path,
    folder: str,
    timeout: float | None,
    step: str,
    progress: Callable[[str], None],
) -> tuple[int | None, str]:
    """The exit code, which is None if the time ran out, and what the compiler printed."""
    from iree.compiler.tools.binaries import find_tool

    start = time.monotonic()
    with subprocess.Popen(
        [find_tool("iree-compile"), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={
            **os.environ,
            "TMPDIR": folder,  # A failed link leaves its objects there.
            "PATH": os.pathsep.join([*os.get_exec_path(), folder]),
            "LLVM_DISABLE_SYMBOLIZATION": "1",  # After a crash that takes seconds, and nobody reads it.
        },
        preexec_fn=BEFORE_TOOL,
    ) as process:
        try:
            while (seconds := time.monotonic() - start) < (timeout or float("inf")):
                progress(f"{step}: {_stage(kernels)}, {seconds:.0f} s")
                try:
                    log, _ = process.communicate(timeout=_PROGRESS_SECONDS)
                except subprocess.TimeoutExpired:
                    continue
                return process.returncode, log.decode(errors="replace")
            return None, ""
        finally:
            process.kill()


def _stage(kernels: Path) -> str:
    """IREE writes its kernels out once it has scheduled them."""
    count = sum(1 for _ in kernels.glob("*.mlir"))
    return f"generating code for {count} kernels (2 of 2)" if count else "scheduling (1 of 2)"


def _complaints(log: str, code: int | None) -> list[Complaint]:
    if code is None:
        raise TmpatchError("iree-compile did not finish in time; raise --timeout if the machine is slow")
    found = [
        Complaint(f"iree-compile: {one_line(error['message'])}", places_in_text(error["location"] or ""))
        for error in _ERROR.finditer(log)
    ]
    ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
    return found or [Complaint(f"iree-compile: {ending}")]
