"""Runs each lit test as a pytest case, so that one command runs every test."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
LIT = [sys.executable, "-c", "from lit.main import main; main()", "--verbose", "--workers=1"]
TESTS = sorted(
    path.relative_to(ROOT).as_posix()
    for path in ROOT.rglob("*")
    if path.suffix in (".mlir", ".onnxtxt", ".test")
    and {"Inputs", "Output"}.isdisjoint(path.relative_to(ROOT).parts)
)


@pytest.mark.parametrize("test", TESTS)
def test_lit(test, tmp_path):
    command = [*LIT, f"--param=output={tmp_path}", str(ROOT / test)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr
