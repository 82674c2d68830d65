"""Prints the tables of docs/performance.md. Needs the `bench` extra, and 6 GB of temporary space."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from benchmarks import build_time, compile_time, run_time
from benchmarks.measure import HEADER
from tmpatch import TmpatchError

GROUPS = {
    "start-up": compile_time.start_up,
    "memory": compile_time.memory,
    "scaling": compile_time.scaling,
    "import": compile_time.importing,
    "apply": compile_time.applying,
    "lower": build_time.lowering,
    "growth": build_time.growth,
    "check": compile_time.checking,
    "stock": run_time.beside_stock,
    "rewritten": run_time.rewritten_beside_stock,
    "onnxruntime": run_time.beside_onnxruntime,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=list(GROUPS), default=list(GROUPS), help="groups to measure"
    )
    parser.add_argument("--pairs", type=int, default=7, help="paired runs for each figure")
    parser.add_argument(
        "--models", nargs="*", type=Path, default=[], help="more .onnx files to run beside stock"
    )
    arguments = parser.parse_args()
    print(HEADER)
    for name in filter(arguments.only.__contains__, GROUPS):
        with tempfile.TemporaryDirectory() as folder:
            for figure in GROUPS[name](Path(folder), arguments.pairs):
                print(figure.row(), flush=True)
    for path in arguments.models:
        try:
            for figure in run_time.own_model(path, arguments.pairs):
                print(figure.row(), flush=True)
        except TmpatchError as error:
            print(f"| {path.stem} | {error} |", flush=True)


main()
