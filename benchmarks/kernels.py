"""Shows where a model's time goes under IREE, kernel by kernel. Needs Linux's `perf` and a linker."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.run_time import MODELS, Run, inputs_for, load, under_iree

_SAMPLES_A_MILLISECOND = 5
_SECONDS = 3
_OTHERS = {"[kernel": "the operating system", "libc": "libc, mostly copying", "_runtime": "IREE's runtime"}


def profile(run: Run, samples: Path) -> Counter[str]:
    """CPU milliseconds a call, over all threads. Kernels of one name and size are added up."""
    rate = str(1000 * _SAMPLES_A_MILLISECOND)
    command = ["perf", "record", "-q", "-e", "cpu-clock", "-F", rate, "-o", samples, "-p", str(os.getpid())]
    with subprocess.Popen(command) as recorder:
        time.sleep(1)  # It takes a moment to attach.
        calls, end = 0, time.monotonic() + _SECONDS
        while time.monotonic() < end:
            run()
            calls += 1
        recorder.send_signal(signal.SIGINT)
    report = ["perf", "report", "-q", "--stdio", "-i", str(samples), "-F", "sample,dso,sym"]
    costs: Counter[str] = Counter()
    for line in filter(None, subprocess.check_output(report, text=True).splitlines()):
        count, library, _, symbol = line.split(maxsplit=3)
        kernel = re.search(r"dispatch_\d+_(\w+)", symbol)
        other = next((name for prefix, name in _OTHERS.items() if library.startswith(prefix)), "other")
        costs[kernel[1] if kernel else other] += int(count) / _SAMPLES_A_MILLISECOND / calls
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("model", help="the start of a row's name in the benchmark, or an .onnx file")
    parser.add_argument("--stock", action="store_true", help="without tmpatch")
    arguments = parser.parse_args()
    make = next((make for name, make in MODELS.items() if name.startswith(arguments.model)), None)
    if not shutil.which("perf"):
        parser.error("perf is not installed")
    if make:
        model = make()
        feeds = inputs_for(model)
    elif Path(arguments.model).is_file():
        model, feeds = load(Path(arguments.model))
    else:
        parser.error(f"{arguments.model!r} is neither a file nor one of: {'; '.join(MODELS)}")
    with tempfile.TemporaryDirectory() as folder:
        # perf names the kernels only if they are in a shared library that stays on disk.
        os.environ.update(IREE_PRESERVE_DYLIB_TEMP_FILES="1", TMPDIR=folder)
        run = under_iree(model, feeds, arguments.stock, ["--iree-llvmcpu-link-embedded=false"])
        costs = profile(run, Path(folder, "samples"))
    rows = [("CPU time of a call", costs.total()), *costs.most_common()]
    print("\n".join(f"{cost:9.3f} ms {cost / costs.total():4.0%}  {name}" for name, cost in rows))


if __name__ == "__main__":
    main()
