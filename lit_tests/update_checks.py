"""`python lit_tests/update_checks.py [TEST...]` writes the CHECK lines of the tests that use `%formulas`.

They record what the rules do now. Read the difference against the op's formula before you commit it.
"""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from formulas import Line, formulas

SEPARATOR = "// -----\n"


def with_checks(piece: str, checks: list[Line]) -> str:
    """Each check goes above its node, as far as their order allows."""
    lines = [line for line in piece.splitlines(keepends=True) if not re.match(r"\s*# CHECK[:-]", line)]
    places = {found[1]: i for i, line in enumerate(lines) if (found := re.match(r"\s*\[(\w+)\] ", line))}
    place = next(i for i, line in enumerate(lines) if line.endswith("{\n")) + 1
    above = defaultdict[int, str](str)
    for node, text in checks:
        place = max(place, places.get(node, place))
        above[place] += f"  # CHECK: {text}\n"
    return "".join(above[i] + line for i, line in enumerate(lines))


def update(path: Path) -> None:
    text = path.read_text()
    if not (command := re.search(r"tmpatch-opt %s ([^|]*?)( 2> %t)? \| %formulas", text)):
        return
    flags = shlex.split(command[1].replace("\\\n# RUN:", ""))
    done = subprocess.run(["tmpatch-opt", path, *flags], capture_output=True, text=True)
    pieces, modules = text.split(SEPARATOR), list(formulas(done.stdout))
    valid = [i for i, piece in enumerate(pieces) if "# ERROR" not in piece]
    if len(modules) != len(valid):
        sys.exit(f"{path}: {len(valid)} models should pass, but {len(modules)} do\n{done.stderr}")
    for i, checks in zip(valid, modules):
        pieces[i] = with_checks(pieces[i], checks)
    path.write_text(SEPARATOR.join(pieces))


if __name__ == "__main__":
    for test in sys.argv[1:] or sorted(Path(__file__).parent.rglob("*.onnxtxt")):
        update(Path(test))
