"""Whole models, as `tmpatch compile` builds them and `Session` runs them, beside onnxruntime."""

from __future__ import annotations

import argparse
import pickle
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import networks, serve
from benchmarks.measure import cpu_seconds_of, process, seconds
from benchmarks.models import saved
from benchmarks.published import PUBLISHED, QUANTISED_ERROR, Workload
from benchmarks.run_time import inputs_for, race
from tmpatch.backends.iree.flags import command_flags
from tmpatch.backends.iree.runtime import Program

_HEADER = """\
| Model | onnxruntime, ms | One thread | Two threads | Peak memory | Build, s |
|---|--:|--:|--:|--:|--:|"""


class Row(NamedTuple):
    """All but the first and the last are ratios to onnxruntime's. A list has one for each call."""

    milliseconds: list[float]
    one_thread: list[float]
    two_threads: list[float]
    memory: float
    build: float


def _built(name: str, make: Callable[[], onnx.ModelProto], folder: Path) -> Workload:
    model = make()
    error = QUANTISED_ERROR if "int8" in name or "bits" in name else 1e-3
    return Workload(saved(model, folder / "network.onnx"), [dict(inputs_for(model))], error)


BUILT = {name: partial(_built, name, make) for name, make in (networks.MAIN | networks.OTHERS).items()}


def _is_right(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], work: Workload) -> bool:
    return all(
        got.shape == wanted.shape
        and np.linalg.norm(got - wanted) <= work.largest_error * np.linalg.norm(wanted) + 1e-5 * got.size**0.5
        for got, wanted in zip(outputs, expected, strict=True)
    )


def measure(name: str, work: Workload, folder: Path, pairs: int) -> Row:
    compiled, calls = folder / "model.vmfb", folder / "calls.pickle"
    build = cpu_seconds_of("tmpatch", "compile", work.model, "--externalize-params", "-o", compiled)
    files, figures = (str(compiled), str(work.model)), []
    for threads in (1, 2):
        sessions = [serve.open_session(file, threads) for file in files]
        runs = [[partial(session.run, None, feeds) for session in sessions] for feeds in work.calls]
        if not all(_is_right(ours(), theirs(), work) for ours, theirs in runs):
            raise SystemExit(f"{name} differs from onnxruntime")
        figures.append([race(name, "onnxruntime", ours, theirs, pairs) for ours, theirs in runs])
    calls.write_bytes(pickle.dumps(work.calls))
    ours, theirs = (process("python", "-m", serve.__name__, file, calls).peak_gb for file in files)
    one, two = ([figure.ratio for figure in each] for each in figures)
    return Row([statistics.median(figure.theirs) for figure in figures[0]], one, two, ours / theirs, build)


def stock_ratio(work: Workload, folder: Path) -> str:
    """Of `iree-import-onnx` and `iree-compile` alone, on one thread."""
    imported, compiled, feeds = folder / "stock.mlir", folder / "stock.vmfb", work.calls[0]
    try:
        cpu_seconds_of("iree-import-onnx", work.model, "-o", imported)
        cpu_seconds_of("iree-compile", imported, *command_flags(()), "-o", compiled)
    except subprocess.CalledProcessError:
        return "fails"
    peer = partial(serve.open_session(str(work.model), 1).run, None, feeds)
    run = partial(Program(compiled, 1).call, "main", list(feeds.values()), [y.dtype for y in peer()])
    if not _is_right(run(), peer(), work):
        return "wrong"
    return f"{statistics.median(seconds(run) / min(seconds(peer), seconds(peer)) for _ in range(3)):.1f}"


def _print_row(name: str, row: Row) -> None:
    times = ", ".join(f"{float(f'{each:.2g}'):g}" for each in row.milliseconds)
    one, two = (", ".join(f"{ratio:.2f}" for ratio in each) for each in (row.one_thread, row.two_threads))
    print(f"| {name} | {times} | {one} | {two} | {row.memory:.2f} | {row.build:.0f} |", flush=True)


def _print_means(rows: Sequence[Row]) -> None:
    """Each model counts once, however many calls it has."""
    mean = statistics.geometric_mean
    columns = [(mean(row.one_thread), mean(row.two_threads), row.memory) for row in rows]
    print("| Geometric mean | |", *(f"**{mean(column):.2f}** |" for column in zip(*columns)), "|\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_models", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the models whose names hold one of these")
    parser.add_argument("--folder", type=Path, help="keep the downloads here, and reuse those that are there")
    parser.add_argument("--pairs", type=int, default=3, help="paired runs for each figure")
    parser.add_argument("--stock", action="store_true", help="time stock IREE instead, on the built networks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, folder = Path(temporary), arguments.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for group in (BUILT,) if arguments.stock else (PUBLISHED, BUILT):
            names = [name for name in group if any(part in name for part in arguments.names or [""])]
            if arguments.stock:
                for name in names:
                    print(f"{name}: {stock_ratio(group[name](folder), scratch)}", flush=True)
            elif names:
                print(_HEADER)
                rows = []
                for name in names:
                    rows.append(measure(name, group[name](folder), scratch, arguments.pairs))
                    _print_row(name, rows[-1])
                _print_means(rows)


if __name__ == "__main__":
    main()
