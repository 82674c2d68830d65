"""Tasks in child processes, with a clock and a pipe each: a crash or a hang costs one task and nothing else."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Generic, Literal, TypeVar

from tmpatch.errors import TmpatchError, describe_exception
from tmpatch.processes.forking import CAN_FORK, kill_child, start_child

Task = TypeVar("Task")
Result = TypeVar("Result")
Note = Callable[[Any], None]
"""Sends a picklable value to the parent, where it outlives a crash, and restarts the child's clock."""

_LOG_TAIL = 2000
_HEARTBEAT_SECONDS = 0.25
_START_UP_SECONDS = 30

_tell_parent: Note | None = None
"""Set in a child. While it waits for children of its own, their clocks count and its own does not."""


class _Heartbeat:
    pass


@dataclass
class Ending(Generic[Result]):
    """How a child ended."""

    how: Literal["returned", "raised", "crashed", "hung"]
    value: Result | None = None
    error: TmpatchError | None = None
    """What it raised, if that was one of our own errors."""
    detail: str = ""
    notes: list[Any] = field(default_factory=list)

    def result(self, doing: str) -> Result:
        """The value, or an error that says what went wrong while `doing` the work."""
        if self.how == "returned":
            return self.value  # type: ignore[return-value]
        raise self.error or TmpatchError(
            f"{doing} {'failed' if self.how == 'raised' else self.how}: {self.detail}"
        )


def isolated(
    work: Callable[[Note], Result], *, timeout: float, on_note: Note | None = None
) -> Ending[Result]:
    """Call `work` in a child, which is killed once it has been silent for `timeout` seconds."""
    ((_, ending),) = isolated_map(lambda _, note: work(note), [None], timeout=timeout, on_note=on_note)
    return ending


@contextmanager
def in_background(
    work: Callable[[Note], Result], *, timeout: float, on_note: Note | None = None
) -> Iterator[Callable[[], Ending[Result]]]:
    """As `isolated`, but the caller goes on until it calls the function that waits for the child."""
    child = _Child(lambda _, note: work(note), None, timeout)

    def finish() -> Ending[Result]:
        while not (endings := _listen([child], on_note)):
            pass
        return endings[child]

    try:
        yield finish
    finally:
        child.stop()


def isolated_map(
    work: Callable[[Task, Note], Result],
    tasks: Iterable[Task],
    *,
    timeout: float,
    jobs: int = 1,
    on_note: Note | None = None,
) -> Iterator[tuple[Task, Ending[Result]]]:
    """One child per task, `jobs` at a time, in order of finishing.

    `tasks` is asked again after every ending, so an iterator may refill from what it has seen.
    """
    source = iter(tasks)
    running: dict[_Child, Task] = {}
    try:
        while True:
            while len(running) < jobs:
                try:
                    task = next(source)
                except StopIteration:
                    break
                running[_Child(work, task, timeout)] = task
            if not running:
                return
            for child, ending in _listen(list(running), on_note).items():
                yield running.pop(child), ending
    finally:
        for child in running:
            child.stop()


def _listen(children: list[_Child], on_note: Note | None) -> dict[_Child, Ending[Any]]:
    """For a moment. Returns those that have ended."""
    patience = min(child.deadline for child in children) - time.monotonic()
    ready = wait([child.pipe for child in children], min(max(patience, 0), _HEARTBEAT_SECONDS))
    if _tell_parent:
        _tell_parent(_Heartbeat())
    heard = {each: each.receive(on_note) if each.pipe in ready else each.check_clock() for each in children}
    return {child: ending for child, ending in heard.items() if ending}


def _serve(work: Callable[[Any, Note], Any], task: Any, send: Note) -> int:
    global _tell_parent
    _tell_parent = send
    _go_quiet()
    try:
        send(Ending("returned", work(task, send)))
    except TmpatchError as error:
        send(Ending("raised", error=error, detail=str(error)))
    except BaseException as error:
        send(Ending("raised", detail=describe_exception(error)))
    return 0


def _go_quiet() -> None:
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115
    if sys.platform == "linux":
        # A failed assertion in compiled code prints with puts and aborts, which flushes nothing.
        libc = ctypes.CDLL(None)
        libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)


class _Child:
    def __init__(self, work: Callable[[Any, Note], Any], task: Any, timeout: float) -> None:
        self.timeout = timeout
        self.notes: list[Any] = []
        self.exit_code: int | None = None
        self.last_words = ""
        self.log = tempfile.TemporaryFile()  # noqa: SIM115  (closed by stop)
        self.pipe, child_end = Pipe(duplex=False)
        job = functools.partial(_serve, work, task)
        self._kill = self._fork(job, child_end) if CAN_FORK else self._spawn(job, child_end)
        self.deadline = time.monotonic() + timeout + (0 if CAN_FORK else _START_UP_SECONDS)

    def _fork(self, job: Callable[[Note], int], pipe: Connection) -> Callable[[], int]:
        def run() -> int:
            os.setpgid(0, 0)  # Whatever the work starts ends with it.
            for descriptor in (1, 2):
                os.dup2(self.log.fileno(), descriptor)
            return job(pipe.send)

        with pipe:
            return functools.partial(kill_child, start_child(run))

    def _spawn(self, job: Callable[[Note], int], pipe: Connection) -> Callable[[], int]:
        from tmpatch.processes.pickling import reducer
        from tmpatch.processes.spawning import spawn

        process = spawn(job, reducer(), pipe, self.log)

        def kill() -> int:
            process.kill()
            return process.wait()

        return kill

    def receive(self, on_note: Note | None) -> Ending[Any] | None:
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            return self._crash()
        if isinstance(message, Ending):
            self.stop()
            message.notes = self.notes
            return message
        self.deadline = time.monotonic() + self.timeout
        if not isinstance(message, _Heartbeat):
            self.notes.append(message)
            if on_note:
                on_note(message)
        return None

    def check_clock(self) -> Ending[Any] | None:
        if time.monotonic() < self.deadline or self.pipe.poll():
            return None
        self.stop()
        return Ending("hung", detail=f"no progress in {self.timeout:g} s", notes=self.notes)

    def _crash(self) -> Ending[Any]:
        code = self.stop()
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        return Ending("crashed", detail=": ".join(filter(None, (cause, self.last_words))), notes=self.notes)

    def stop(self) -> int:
        if self.exit_code is None:
            self.exit_code = self._kill()
            self.log.seek(max(self.log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            lines = self.log.read().decode(errors="replace").strip().splitlines()
            self.last_words = lines[-1].strip()[-300:] if lines else ""
            self.log.close()
            self.pipe.close()
        return self.exit_code
