"""Whole networks under IREE, as `tmpatch compile` builds them, beside onnxruntime and beside stock IREE."""

from __future__ import annotations

import argparse
import json
import re
import resource
import statistics
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import tmpatch
from benchmarks import networks
from benchmarks.measure import seconds
from benchmarks.run_time import Feeds, Run, inputs_for, onnxruntime_session, race
from tmpatch.backends.iree.flags import ATTEMPTS, command_flags
from tmpatch.backends.iree.runtime import Program

STOCK_FLAGS = {"default": command_flags(()), "ours": command_flags(ATTEMPTS[0])}
_HEADER = """\
| Network | tmpatch | onnxruntime | Ratio | Two threads | Stock IREE | Stock, our flags | Build | Over stock's |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""
# Where values are quantised, a difference in the last bit becomes a whole step.
_LARGEST_ERROR = {False: 1e-3, True: 5e-2}


def _tool(name: str, *arguments: object) -> None:
    command = [Path(sysconfig.get_path("scripts"), name), *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def _built(output: Path, build: Callable[[], None]) -> float | None:
    """The CPU seconds that the build took, or None if it failed. One that is in the folder is not repeated."""
    record = output.with_suffix(".json")
    if not record.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        try:
            build()
            record.write_text(json.dumps(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
        except subprocess.CalledProcessError:
            record.write_text(json.dumps(None))
    return json.loads(record.read_text())


def _build_with_stock(model: Path, output: Path, flags: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        imported = Path(folder, "model.mlir")
        _tool("iree-import-onnx", model, "-o", imported)
        _tool("iree-compile", imported, *flags, "-o", output)


def _is_right(got: np.ndarray, expected: np.ndarray, name: str) -> bool:
    return bool(np.abs(got - expected).max() <= _LARGEST_ERROR["int8" in name] * np.abs(expected).max())


def _stock_ratio(name: str, path: Path, feeds: Feeds, expected: list[np.ndarray], peer: Run) -> str:
    if not path.exists():
        return "fails"
    run = partial(
        Program(path.read_bytes(), 1).call, "main", list(feeds.values()), [y.dtype for y in expected]
    )
    if not _is_right(run()[0], expected[0], name):
        return "wrong"
    return f"{statistics.median(seconds(run) / min(seconds(peer), seconds(peer)) for _ in range(3)):.1f}"


def measure(name: str, make: Callable[[], onnx.ModelProto], folder: Path, pairs: int) -> list[float]:
    """Prints the network's row, and returns its ratios on one thread and on two."""
    stem = re.sub(r"\W+", "-", name)
    source, ours = folder / f"{stem}.onnx", folder / f"{stem}-tmpatch.backends.iree"
    if not source.exists():
        onnx.save(make(), source)
    stock = {key: folder / f"{stem}-stock-{key}.vmfb" for key in STOCK_FLAGS}
    builds = {
        key: _built(path, partial(_build_with_stock, source, path, STOCK_FLAGS[key]))
        for key, path in stock.items()
    }
    build = _built(ours, partial(_tool, "tmpatch", "compile", source, "-o", ours))
    if build is None:
        raise SystemExit(f"{name} does not compile; see `tmpatch compile {source}`")
    if not pairs:
        return []
    model = onnx.load(source)
    feeds, figures, others = dict(inputs_for(model)), [], []
    for threads in (1, 2):
        run = partial(tmpatch.Session(ours, threads=threads).run, None, feeds)
        peer = partial(onnxruntime_session(model, threads).run, None, feeds)
        if not _is_right(run()[0], peer()[0], name):
            raise SystemExit(f"{name} differs from onnxruntime")
        figures.append(race(name, "onnxruntime", run, peer, pairs))
        if threads == 1:
            others = [_stock_ratio(name, path, feeds, peer(), peer) for path in stock.values()]
    one, two = figures
    times = (f"{statistics.median(each):.3g} ms" for each in (one.ours, one.theirs))
    relative = f"{build / builds['ours']:.2f}" if builds["ours"] else ""
    cells = [
        name,
        *times,
        f"**{one.ratio:.2f}**",
        f"**{two.ratio:.2f}**",
        *others,
        f"{build:.0f} s",
        relative,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return [one.ratio, two.ratio]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_models", description=__doc__)
    parser.add_argument(
        "--folder", type=Path, help="keep the models and builds here, and reuse those that are there"
    )
    parser.add_argument("--pairs", type=int, default=3, help="paired runs for each figure; 0 only builds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for group in (networks.MAIN, networks.OTHERS):
            print(_HEADER)
            ratios = [measure(name, make, folder, arguments.pairs) for name, make in group.items()]
            means = " | ".join(f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*ratios))
            print(f"| Geometric mean | | | {means} | | | | |\n")


if __name__ == "__main__":
    main()
