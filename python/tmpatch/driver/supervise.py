"""Run a whole diagnosis in a child process: even reading a damaged file can crash a parser."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from tmpatch.processes.isolate import in_background, isolated

if TYPE_CHECKING:
    from tmpatch.importer import Source

Result = TypeVar("Result")
Progress = Callable[[str], None]
"""Called with a few words whenever a new step begins."""

# Our own steps take seconds on the largest models. Stock's passes have their own, shorter, clocks.
_OWN_STEP_SECONDS = 600.0


def supervised(work: Callable[[Progress], Result], doing: str, progress: Progress | None) -> Result:
    return isolated(work, timeout=_OWN_STEP_SECONDS, on_note=progress).result(doing)


@contextmanager
def supervised_meanwhile(
    work: Callable[[Progress], Result], doing: str, progress: Progress | None
) -> Iterator[Callable[[], Result]]:
    """Starts the work, and gives the function that waits for its result."""
    with in_background(work, timeout=_OWN_STEP_SECONDS, on_note=progress) as finish:
        yield lambda: finish().result(doing)


def label(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "<model>"
