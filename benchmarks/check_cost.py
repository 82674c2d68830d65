"""What the check at the end of `tmpatch compile` adds to the build of each published model."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.measure import cpu_seconds_of
from benchmarks.published import PUBLISHED


def _build(model: Path, output: Path, *flags: str) -> tuple[float, float]:
    """CPU seconds, and those on the clock."""
    start = time.perf_counter()
    spent = cpu_seconds_of("tmpatch", "compile", model, "--externalize-params", "-o", output, *flags)
    return spent, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_cost", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="these files instead")
    parser.add_argument("--folder", type=Path, help="keep the downloads here, and reuse those that are there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        output, folder = Path(temporary, "model.vmfb"), arguments.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        models = {path.name: path for path in arguments.models}
        print("| Model | CPU time | Time on the clock |\n|---|--:|--:|")
        for name, model in (models or {name: get(folder).model for name, get in PUBLISHED.items()}).items():
            pairs = zip(_build(model, output), _build(model, output, "--no-verify"))
            print(f"| {name} |", *(f"{checked / plain:.2f} |" for checked, plain in pairs), flush=True)


if __name__ == "__main__":
    main()
