"""Colour, tables, progress and JSON. Every text that passes through here is made safe to print."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from tmpatch.report import printable

EXIT_OK, EXIT_FINDINGS, EXIT_ERROR = 0, 1, 2

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_LOG_PROGRESS_SECONDS = 10.0


class Printer:
    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        self._coloured = _is_terminal(self._stream) and not os.environ.get("NO_COLOR")

    def line(self, text: str = "", colour: str | None = None) -> None:
        encoding = self._stream.encoding or "utf-8"
        text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        if colour and self._coloured:
            text = f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
        print(text, file=self._stream)

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], colours: Sequence[str | None]
    ) -> None:
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells)]
        for row, colour in zip(cells, ("bold", *colours)):
            self.line(("  " + "  ".join(map(str.ljust, row, widths))).rstrip(), colour)


def print_json(result: Any) -> None:
    """Dataclasses become objects. JSON has no infinity or NaN, so those become strings."""
    print(json.dumps(_plain(result), indent=2))


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """One line on standard error that rewrites itself; in a log, a line every few seconds."""
    terminal, last_logged = _is_terminal(sys.stderr), time.monotonic()

    def show(step: str) -> None:
        nonlocal last_logged
        if terminal:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(f"\r\x1b[K{printable(step)[: width - 1]}", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - last_logged >= _LOG_PROGRESS_SECONDS:
            last_logged = time.monotonic()
            print(printable(step), file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal:
            show("")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
