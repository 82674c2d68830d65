"""Child processes where there is no fork: the job is pickled, and a new Python loads it."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import IO, Any

import cloudpickle

from tmpatch.processes.forking import die_with_parent

Send = Callable[[Any], None]
Reducer = Callable[[Any], Any]
"""Says how to rebuild an object, as `__reduce__` does, or returns NotImplemented."""


def spawn(
    job: Callable[[Send], object], reducer: Reducer, pipe: Connection, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Start `job` in a new process. What it sends comes out of `pipe`, which is closed when the process ends."""

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = NotImplemented if isinstance(value, type) else reducer(value)
            return super().reducer_override(value) if reduced is NotImplemented else reduced

    pickled = io.BytesIO()
    Pickler(pickled).dump(job)
    process = subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    threading.Thread(target=_relay, args=(process, pickled.getvalue(), pipe), daemon=True).start()
    return process


def _relay(process: subprocess.Popen[bytes], job: bytes, pipe: Connection) -> None:
    assert process.stdin and process.stdout
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError), pipe, process.stdin, process.stdout:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        while True:
            pipe.send_bytes(pickle.load(process.stdout))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends us.
    die_with_parent()
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job = pickle.loads(pickle.load(sys.stdin.buffer))

    def send(message: Any) -> None:
        pickle.dump(pickle.dumps(message), messages)
        messages.flush()

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    job(send)
    os._exit(0)


if __name__ == "__main__":
    _serve()
