"""Calling native code in a forked copy of this process, so that its crash becomes an error message."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress

from tmpatch.errors import InvalidModel

CAN_FORK = hasattr(os, "fork")
_PR_SET_PDEATHSIG = 1


def run_forked(job: Callable[[], int]) -> int:
    """The job's exit code, or minus the signal that ended it. The child never outlives this call."""
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        # Python warns of other threads, but no job here waits on one.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        code = 1
        try:
            _prepare_child()
            code = job()
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else 1
        except Exception:
            traceback.print_exc()
        finally:
            with suppress(OSError):
                sys.stderr.flush()
            os._exit(code)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        raise


def _prepare_child() -> None:
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends us.
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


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
