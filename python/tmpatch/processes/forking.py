"""The one way in which tmpatch forks. Native code runs in a child, so that its crash becomes a message."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import mmap
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress

try:
    import resource
except ImportError:
    resource = None  # type: ignore[assignment]

CAN_FORK = (
    hasattr(os, "fork")
    and resource is not None
    and os.environ.get("TMPATCH_START", "spawn" if sys.platform == "darwin" else "fork") == "fork"
)
"""macOS has fork, but its system libraries do not survive one."""
_PR_SET_PDEATHSIG = 1
_UNKNOWN_END = 255


def start_child(job: Callable[[], int]) -> int:
    """The id of a process that runs `job`, exits with its result, and never outlives this one."""
    parent = os.getpid()
    with warnings.catch_warnings():
        # Python warns of any fork with threads about; the child uses none of them.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child:
        return child
    code = 1
    try:
        _prepare_child()
        if os.getppid() == parent:
            code = job()
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(code)


def kill_child(child: int) -> int:
    """End a child and whatever its group holds. Returns its exit code, or minus the signal that ended it."""
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError, PermissionError):
            kill(child, signal.SIGKILL)
    return _wait_for(child)


def run_forked(job: Callable[[], int]) -> int:
    """The job's exit code, or minus the signal that ended it. It shares our standard streams."""
    sys.stdout.flush()
    sys.stderr.flush()
    stated = mmap.mmap(-1, 2)  # Where SIGCHLD is ignored, the kernel keeps no exit code for us.

    def stating_its_code() -> int:
        code = job()
        stated[:] = bytes([True, code & 0xFF])
        return code

    child = start_child(stating_its_code)
    try:
        code = _wait_for(child)
        return stated[1] if stated[0] else code
    except BaseException:
        kill_child(child)
        raise


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent goes, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


BEFORE_TOOL = die_with_parent if CAN_FORK else None
"""The `preexec_fn` of a tool that must not outlive us."""


def _wait_for(child: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # It has ended, and the caller ignores SIGCHLD or reaps children itself.
        return _UNKNOWN_END


def _prepare_child() -> None:
    gc.freeze()  # Freeing the parent's garbage, such as a device of IREE's, can wait for threads that are not here.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends us.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    die_with_parent()
