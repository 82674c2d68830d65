"""The kernels' sweep, built for NEON and run under emulation: `python -m e2e.kernels.aarch64`.

It needs Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross, and downloads IREE's runtime for aarch64.
"""

import argparse
import importlib.metadata
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import tmpatch
from e2e.kernels import cases
from e2e.kernels.test_sweep import assert_close, oracle


def runner(folder):
    version = importlib.metadata.version("iree-base-runtime")
    wheel = ["--platform=manylinux_2_28_aarch64", "--only-binary=:all:", f"iree-base-runtime=={version}"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, *wheel], check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder)
    tool = folder / "iree/_runtime_libs/iree-run-module"
    tool.chmod(0o700)
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", tool]


def run(command, feeds, expected, folder):
    """Tensors go as raw bytes, since IREE's integers have no sign."""
    for name, x in feeds.items():
        x.tofile(folder / name)
        type = "x".join([*map(str, x.shape), f"{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.itemsize}"])
        command = [*command, f"--input={type}=@{folder / name}"]
    files = [folder / f"result{n}.npy" for n in range(len(expected))]
    subprocess.run(
        [*command, *(f"--output=@{file}" for file in files)], check=True, stdout=subprocess.DEVNULL
    )
    return [np.load(file).view(y.dtype) for file, y in zip(files, expected)]


def main():
    parser = argparse.ArgumentParser(prog="python -m e2e.kernels.aarch64", description=__doc__)
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--cpu", default="cortex-a72")
    arguments = parser.parse_args()
    model = cases.joined_model()
    peer = oracle(model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = runner(folder)
        built = tmpatch.compile(model, folder / "kernels.vmfb", cpu=arguments.cpu, verify=False)
        for seed in range(arguments.calls):
            feeds, threads = cases.feeds(model, seed), 1 + seed // 2 % 2
            device = [
                "--device=local-sync" if threads == 1 else "--device=local-task",
                "--task_topology_group_count=2",
            ]
            expected = peer.run(None, feeds)
            outputs = run(
                [*command, f"--module={built.output}", "--function=main", *device], feeds, expected, folder
            )
            assert_close(model, feeds, outputs, expected)
            print(f"call {seed + 1} of {arguments.calls} matches, on {threads} of 2 threads", flush=True)


if __name__ == "__main__":
    main()
