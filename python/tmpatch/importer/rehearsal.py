"""Trying a native parser in a child first, so that its crash becomes an error message."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from tmpatch.errors import InvalidModel
from tmpatch.processes.forking import CAN_FORK, run_forked


def rehearse_parse(parse: Callable[[], object], name: str, size: int) -> None:
    """Raise `InvalidModel` if `parse` would crash, hang or exhaust memory on this input of `size` bytes."""

    def rehearsal() -> int:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        _limit_resources(seconds=5 + size // 500_000, extra_memory=(1 << 30) + 100 * size)
        with suppress(Exception):  # The real parse raises it again.
            parse()
        return 0

    if CAN_FORK and (code := run_forked(rehearsal)) != 0:
        outcome = "does not finish" if code == -signal.SIGXCPU else "crashes"
        raise InvalidModel(f"{name} is corrupt or nested too deeply: the parser {outcome} on it")


def _limit_resources(seconds: int, extra_memory: int) -> None:
    import resource

    limits = {resource.RLIMIT_CPU: seconds}
    with suppress(OSError), open("/proc/self/statm") as statm:
        limits[resource.RLIMIT_AS] = int(statm.read().split()[0]) * resource.getpagesize() + extra_memory
    for kind, limit in limits.items():
        with suppress(ValueError):  # The hard limit is lower still.
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
