"""Runs patched IR on other releases of IREE, each installed from PyPI into an environment of its own."""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import onnx

from e2e.harness import make_case
from e2e.node_suite import collect_cases
from tmpatch.testing.compare import first_mismatch

EXAMPLE = Path(__file__).parents[1] / "examples/training_batch_norm.onnxtxt"
FLAGS = [
    "--iree-hal-target-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
]


def sample(every):
    """Of the core node cases, those whose types `iree-run-module` can read and write as .npy."""
    cases = [case for case in collect_cases().values() if case.feeds is not None]
    plain = [
        c for c in cases if all(x.dtype.kind in "fib" and x.size for x in [*c.feeds.values(), *c.expected])
    ]
    return [make_case(EXAMPLE.read_text().split("\n", 1)[1]), *plain[::every]]


def trial(case, tools, folder):
    """None if the case is right, and else what happened."""
    onnx.save(case.model, folder / "model.onnx")
    for index, array in enumerate(case.feeds.values()):
        np.save(folder / f"x{index}.npy", array)
    patch = "model.onnx --tmpatch --emit-bytecode --emit-bytecode-version=1 -o model.mlirbc"
    arrays = [f"--input=@x{index}.npy" for index in range(len(case.feeds))]
    arrays += [f"--output=@y{index}.npy" for index in range(len(case.expected))]
    steps = {
        "patch": [sys.executable, "-m", "tmpatch.cli.opt", *patch.split()],
        "compile": [tools / "iree-compile", "model.mlirbc", *FLAGS, "-o", "model.vmfb"],
        "run": [tools / "iree-run-module", "--module=model.vmfb", *arrays],
    }
    for step, command in steps.items():
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        if done.returncode:
            return f"fails to {step}: {done.stderr.strip()[:200]!r}"
    outputs = [np.load(folder / f"y{index}.npy") for index in range(len(case.expected))]
    difference = first_mismatch(outputs, case.expected)
    return difference and f"wrong: {difference}"


def main():
    parser = argparse.ArgumentParser(prog="python -m e2e.older_iree", description=__doc__)
    parser.add_argument("versions", nargs="*", default=["3.0.0", "3.7.0"])
    parser.add_argument("--every", type=int, default=20, help="take one node case in so many")
    arguments = parser.parse_args()
    cases, failures = sample(arguments.every), 0
    for version in arguments.versions:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            venv.create(folder, with_pip=True)
            packages = [f"iree-base-{part}=={version}" for part in ("compiler", "runtime")]
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
            faults = [f"  {c.name} {fault}" for c in cases if (fault := trial(c, folder / "bin", folder))]
        print(
            f"IREE {version}: {len(cases) - len(faults)} of {len(cases)} right", *faults, sep="\n", flush=True
        )
        failures += len(faults)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
