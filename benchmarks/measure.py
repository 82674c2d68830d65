"""Paired measurements."""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    what: str
    peer: str
    unit: str
    ours: list[float]
    theirs: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(a / b for a, b in zip(self.ours, self.theirs))

    def row(self) -> str:
        """The ratio is the median over pairs, and its spread is their middle half."""
        ratios = sorted(a / b for a, b in zip(self.ours, self.theirs))
        ours, theirs = (
            f"{float(f'{statistics.median(each):.3g}'):g} {self.unit}" for each in (self.ours, self.theirs)
        )
        quarter = len(ratios) // 4
        spread = f"{ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f}"
        return f"| {self.what} | {ours} | {self.peer} | {theirs} | **{self.ratio:.2f}** | {spread} |"


HEADER = "| What | tmpatch | Peer | Peer's | Ratio | Spread |\n|---|--:|---|--:|--:|--:|"


def paired(
    what: str, peer: str, ours: Callable[[], float], theirs: Callable[[], float], pairs: int, unit: str = "s"
) -> Figure:
    """One pair warms up. The two then take turns at going first, so that drift hits both alike."""
    samples: tuple[list[float], list[float]] = ([], [])
    for turn in range(pairs + 1):
        for side in (turn % 2, 1 - turn % 2):
            samples[side].append((ours, theirs)[side]())
    return Figure(what, peer, unit, samples[0][1:], samples[1][1:])


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_gb: float


# A child's peak memory starts from its parent's, so a small process starts the tool and reports on it.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9)
"""


def process(tool: str, *arguments: object) -> Process:
    """Run a tool of this environment to its end."""
    command = [str(Path(sysconfig.get_path("scripts"), tool)), *map(str, arguments)]
    report = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command])
    return Process(*map(float, report.split()))


def cpu_seconds_of(tool: str, *arguments: object) -> float:
    """Run a tool of this environment to its end."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [Path(sysconfig.get_path("scripts"), tool), *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
