"""A training step of ResNet-18 beside PyTorch's eager mode: `python -m benchmarks.training`. Needs torch.

Each side runs in a process of its own, with the same weights, batches and threads.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

SETTINGS = {"learning_rate": 1e-3, "momentum": 0.9}
STEPS = 20
_STEPS_PER_TURN = 2
_LOSS_TOLERANCE = 1e-2
"""A last-bit difference can flip a Relu or a pool's choice, and training spreads that."""

Step = Callable[[np.ndarray, np.ndarray], float]


def write_models(folder: Path, batch: int) -> None:
    import tmpatch
    from benchmarks.models import resnet, saved

    forward = saved(resnet(18, batch), folder / "forward.onnx")
    step = tmpatch.training_step(forward, training_mode=True, **SETTINGS)
    step.save(folder / "step.onnx", folder / "state.npz")


def with_tmpatch(folder: Path, threads: int) -> Step:
    import tmpatch

    session, state = tmpatch.Session(folder / "step.vmfb", threads), dict(np.load(folder / "state.npz"))

    def step(x: np.ndarray, labels: np.ndarray) -> float:
        loss, *new = session.run(None, {"x0": x, "target": labels, **state})
        state.update(zip(state, new))
        return float(loss)

    return step


def with_pytorch(folder: Path, threads: int) -> Step:
    """The forward model's nodes, each as the call that torchvision's ResNet makes."""
    import onnx
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    graph = onnx.load(folder / "forward.onnx").graph
    tensors = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in graph.initializer}
    nodes = [
        (n.op_type, [*n.input], n.output[0], {a.name: [*a.ints] for a in n.attribute}) for n in graph.node
    ]
    del graph
    running = {name for op, inputs, *_ in nodes if op == "BatchNormalization" for name in inputs[3:]}
    weights = [tensor.requires_grad_() for name, tensor in tensors.items() if name not in running]
    optimizer = torch.optim.SGD(weights, SETTINGS["learning_rate"], SETTINGS["momentum"])
    last_reader = {name: output for _, inputs, output, _ in nodes for name in inputs}
    calls: dict[str, Callable[..., Any]] = {
        "Conv": lambda x, w, *, strides, pads, **_: functional.conv2d(x, w, None, strides, pads[:2]),
        "BatchNormalization": lambda x, w, b, mean, var: functional.batch_norm(x, mean, var, w, b, True),
        "Relu": torch.relu_,
        "MaxPool": lambda x, *, kernel_shape, strides, pads: functional.max_pool2d(
            x, kernel_shape, strides, pads[:2]
        ),
        "Add": lambda shortcut, y: y.add_(shortcut),
        "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
        "Flatten": lambda x: x.flatten(1),
        "Gemm": lambda *operands, **_: functional.linear(*operands),
    }

    def step(x: np.ndarray, labels: np.ndarray) -> float:
        optimizer.zero_grad()
        values = {"x0": torch.from_numpy(x), **tensors}
        for op, inputs, output, attributes in nodes:
            values[output] = calls[op](*(values[name] for name in inputs), **attributes)
            values = {name: y for name, y in values.items() if last_reader.get(name) != output}
        loss = functional.cross_entropy(values[output], torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


SIDES = {"tmpatch": with_tmpatch, "PyTorch": with_pytorch}


def _batches(size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few, again and again, so that the loss falls."""
    for seed in itertools.cycle(range(4)):
        random = np.random.default_rng(seed)
        yield random.standard_normal((size, 3, 224, 224), np.float32), random.integers(0, 1000, size)


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1e3


def serve(side: str, folder: Path, threads: int, batch: int) -> None:
    """Take a step for each line of input. Memory is counted from after the libraries are loaded."""
    __import__("torch" if side == "PyTorch" else "iree.runtime")
    idle, step = _megabytes("VmRSS"), SIDES[side](folder, threads)
    for _, (x, labels) in zip(sys.stdin, _batches(batch)):
        start = time.perf_counter()
        loss = step(x, labels)
        seconds, peak = time.perf_counter() - start, _megabytes("VmHWM")
        print(json.dumps({"loss": loss, "seconds": seconds, "peak": peak, "grown": peak - idle}), flush=True)


def measure(folder: Path, threads: int, batch: int, steps: int) -> dict[str, list[dict[str, float]]]:
    """The sides take turns, so that drift hits both alike."""
    command = [sys.executable, "-m", "benchmarks.training", "--folder", str(folder)]
    command += ["--threads", str(threads), "--batch", str(batch), "--serve"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    results: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    with contextlib.ExitStack() as stack:
        processes = {side: stack.enter_context(subprocess.Popen([*command, side], **pipes)) for side in SIDES}
        for _ in range(0, steps, _STEPS_PER_TURN):
            for side, process in processes.items():
                assert process.stdin and process.stdout
                print("\n" * _STEPS_PER_TURN, end="", file=process.stdin, flush=True)
                results[side] += [json.loads(process.stdout.readline()) for _ in range(_STEPS_PER_TURN)]
    return results


def report(results: dict[str, list[dict[str, float]]]) -> bool:
    ours, theirs = results.values()
    rows = [
        ("Seconds a step, median", lambda steps: statistics.median(each["seconds"] for each in steps[1:])),
        ("Peak memory, MB", lambda steps: steps[-1]["peak"]),
        ("The same, less the loaded library", lambda steps: steps[-1]["grown"]),
    ]
    print("| | tmpatch | PyTorch | Ratio |\n|---|--:|--:|--:|")
    for name, figure in rows:
        print(f"| {name} | {figure(ours):.4g} | {figure(theirs):.4g} | {figure(ours) / figure(theirs):.2f} |")
    for side, steps in results.items():
        print(f"{side}'s losses:", *(f"{each['loss']:.4f}" for each in steps))
    error = max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, theirs))
    print(f"The {len(ours)} losses differ by at most {error:.1e} of their value.")
    return error <= _LOSS_TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, help="keep the models here")
    parser.add_argument("--only-write", action="store_true", help="write step.onnx and state.npz, and stop")
    parser.add_argument("--serve", choices=list(SIDES), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve, arguments.folder, arguments.threads, arguments.batch)
        return 0
    import tmpatch

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_models(folder, arguments.batch)
        if arguments.only_write:
            return 0
        tmpatch.compile(folder / "step.onnx", folder / "step.vmfb", verify=False)
        return int(not report(measure(folder, arguments.threads, arguments.batch, arguments.steps)))


if __name__ == "__main__":
    sys.exit(main())
