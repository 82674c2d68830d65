"""Runs the driver in a child: native passes can crash, and do not hear Ctrl-C. No MLIR is loaded here."""

from __future__ import annotations

import argparse
import os
import signal
from collections.abc import Callable
from contextlib import nullcontext, suppress

from tmpatch.errors import TmpatchError
from tmpatch.files import atomic_path, is_stream, refuse_to_overwrite
from tmpatch.importer import sniff
from tmpatch.processes.forking import CAN_FORK, run_forked

Guard = Callable[[Callable[[], int]], int]
"""Calls a function, and turns its errors into a message and an exit code."""


class _Failed(Exception):
    """The cause is already printed."""


def run(args: argparse.Namespace, guard: Guard) -> int:
    """The exit code. The output file appears only if that is 0."""
    _refuse_to_overwrite_model(args.input, args.output)
    refuse_to_overwrite([args.output], args.load_rules, "a file of rules")
    direct = is_stream(args.output) or args.list_passes
    with suppress(_Failed), nullcontext(args.output) if direct else atomic_path(args.output) as destination:
        if code := _supervise(args, destination, guard):
            raise _Failed
    return code


def _refuse_to_overwrite_model(source: str, output: str) -> None:
    both_files = "-" not in (source, output) and os.path.isfile(source) and os.path.isfile(output)
    if both_files and os.path.samefile(source, output) and sniff(source).startswith("onnx"):
        raise TmpatchError(f"-o {output} would replace the ONNX model with MLIR")


def _supervise(args: argparse.Namespace, destination: str, guard: Guard) -> int:
    def work() -> int:
        from tmpatch.opt import driver

        return driver.run(args, destination)

    code = run_forked(lambda: guard(work)) if CAN_FORK else work()
    if code < 0:
        raise TmpatchError(
            f"MLIR stopped with a signal ({signal.strsignal(-code)}); "
            "--mlir-print-ir-before-all shows in which pass, and `tmpatch check` on which node. "
            "If it shows none, the input is corrupt or nested too deeply"
        )
    return code
