"""Output files that appear whole or not at all."""

from __future__ import annotations

import errno
import itertools
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tmpatch.errors import TmpatchError

StrPath = str | os.PathLike[str]

# Its input ends when the process that started it and its forks do. They are killed together, and get a moment to go.
_JANITOR = """
import sys
sys.stdin.read()
import pathlib, shutil, time
time.sleep(0.2)
shutil.rmtree(sys.argv[1], ignore_errors=True)
for name in sys.argv[2:]:
    pathlib.Path(name).unlink(missing_ok=True)
"""


def is_stream(path: StrPath) -> bool:
    """Whether `path` is standard output (`-`), a device or a pipe, which a rename must not replace."""
    if os.fspath(path) in ("-", "/dev/stdout", "/dev/stderr"):
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def refuse_to_overwrite(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath], role: str) -> None:
    """Raise if an output is one of the `inputs`, under any name or link. `role` says what those are."""
    existing = [output for output in outputs if output and not is_stream(output) and os.path.exists(output)]
    for output, read in itertools.product(existing, inputs):
        with suppress(OSError, ValueError):
            if os.path.samefile(output, read):
                raise TmpatchError(f"the output {os.fspath(output)} is {role}")


@contextmanager
def atomic_path(path: StrPath) -> Iterator[str]:
    """Give an empty file beside `path` that takes its place if the block succeeds, and is removed if not.

    The old file is never written to, so weights that are mapped from it stay intact.
    """
    target = os.path.realpath(path)
    scratch = os.path.join(os.path.dirname(target), f".tmpatch-{os.urandom(6).hex()}.tmp")
    try:
        if os.path.isdir(target):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        open(scratch, "xb").close()
        yield scratch
        with suppress(FileNotFoundError):
            os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(scratch, target)
    except OSError as error:
        if error.errno and error.filename in (None, scratch):
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            os.unlink(scratch)


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Open `path` for binary writing, as `atomic_path` does. Streams are written directly."""
    if os.fspath(path) in ("-", "/dev/stdout"):
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif is_stream(path):
        with open(path, "ab") as stream:
            yield stream
    else:
        with atomic_path(path) as scratch, open(scratch, "wb") as file:
            yield file


@contextmanager
def scratch_folder(*others: str | None) -> Iterator[str]:
    """A temporary folder. It is removed even if this process is killed, and then so are the `others`."""
    with (
        tempfile.TemporaryDirectory(prefix="tmpatch-", ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, folder, *filter(None, others)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as janitor,
    ):
        try:
            yield folder
        finally:
            janitor.kill()
