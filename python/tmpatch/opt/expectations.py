"""`--verify-diagnostics`: matching diagnostics with the `expected-error {{...}}` comments of the input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tmpatch.errors import TmpatchError
from tmpatch.importer.mlir_files import Diagnostic

_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)
_POSITION = re.compile(r".*:(\d+):\d+", re.DOTALL)


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    """None for a diagnostic that has no position in the file."""
    written_at: int

    def matches(self, diagnostic: Diagnostic) -> bool:
        position = _POSITION.fullmatch(diagnostic.location)
        line = int(position[1]) if position else None
        same_place = (self.severity, self.line) == (diagnostic.severity, line)
        return same_place and self.pattern.search(diagnostic.message) is not None


def mismatches(
    source: str, name: str, diagnostics: Sequence[Diagnostic], expects_all: bool = True
) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and for each comment that none meets."""
    expectations = list(_read_expectations(source.split("\n"), name))
    errors = [
        Diagnostic(diagnostic.location, "error", f"unexpected {diagnostic.severity}: {diagnostic.message}")
        for diagnostic in diagnostics
        if expects_all and not any(expectation.matches(diagnostic) for expectation in expectations)
    ]
    for expectation in expectations:
        if not any(map(expectation.matches, diagnostics)):
            message = f'expected {expectation.severity} "{expectation.text}" was not produced'
            errors.append(Diagnostic(f"{name}:{expectation.written_at}:1", "error", message))
    return errors


def _read_expectations(lines: list[str], name: str) -> Iterator[_Expectation]:
    found = {number: match for number, line in enumerate(lines, 1) if (match := _EXPECTATION.search(line))}
    for number, match in found.items():
        where, line = match["where"], number
        if where in ("above", "below"):
            while line in found:
                line += 1 if where == "below" else -1
        elif where and where != "unknown":
            line += int(where)
        # With `-re`, the parts in double braces are regular expressions.
        parts = re.split(r"\{\{(.*?)\}\}", match["text"]) if match["regex"] else [match["text"]]
        try:
            pattern = re.compile("".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts)))
        except re.error as error:
            raise TmpatchError(f"{name}:{number}:1: error: invalid regular expression: {error}") from None
        yield _Expectation(
            match["severity"], match["text"], pattern, None if where == "unknown" else line, number
        )
