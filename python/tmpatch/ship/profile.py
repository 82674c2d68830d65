"""Which ONNX nodes a compiled model spends its time in, by IREE's own profiler."""

from __future__ import annotations

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmpatch.backends.iree.metadata import ENTRY
from tmpatch.backends.iree.model import CompiledModel
from tmpatch.backends.mlir.pipeline import one_line
from tmpatch.errors import TmpatchError
from tmpatch.locations import places_in_text
from tmpatch.private_apis import iree_runtime_tool
from tmpatch.processes.forking import BEFORE_TOOL

SCHEDULE_FLAGS = (
    "--compile-to=stream",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=8",
    "--mlir-elide-resource-strings-if-larger=8",
)
"""Make `iree-compile` write the IR in which the calls of kernels are in order, and still have their nodes' names."""

_CALL = re.compile(
    r'stream\.cmd\.dispatch @\S+?::@"?([^"\s(\[]+).*?^\s*\} (loc\([^\n]*)', re.MULTILINE | re.DOTALL
)
_NO_NODE = "(IREE's own copying and packing)"


@dataclass(frozen=True)
class KernelTime:
    """One call of a kernel."""

    kernel: str
    nodes: tuple[str, ...]
    """All that it computes, or computes a part of."""
    ops: tuple[str, ...]
    share: float
    """Of the time in all kernels, from 0 to 1."""


@dataclass(frozen=True)
class NodeTime:
    """A kernel counts for the first of its nodes."""

    node: str
    op: str
    share: float


def call_times(
    program: str, model: CompiledModel, arguments: Sequence[np.ndarray], runs: int, folder: Path
) -> dict[str, list[float]]:
    """For each kernel, the nanoseconds of each of its calls in a run on one thread. Each is the least of some runs."""
    flags = []
    if archive := model.metadata.archive:
        flags.append(f"--parameters={archive.scope}={model.archive_name}")
    for index, array in enumerate(arguments):
        path = folder / f"input{index}.bin"
        path.write_bytes(array.tobytes())
        flags.append(f"--input={'x'.join([*map(str, array.shape), _element(array.dtype)])}=@{path}")
    profile = folder / "profile"
    _tool(
        "iree-benchmark-module",
        f"--module={program}",
        f"--function={ENTRY}",
        "--device=local-sync",
        f"--benchmark_min_time={runs}x",
        "--device_profiling_mode=host-execution,executable-metadata",
        f"--device_profiling_output={profile}",
        *flags,
    )
    events = defaultdict(list)
    rows = _tool("iree-profile", "dispatch", "--format=jsonl", "--dispatch_events", str(profile))
    for row in map(json.loads, rows.splitlines()):
        if row["type"] == "host_dispatch_event":
            events[row["key"]].append(row["duration_ns"])
    # Where random numbers choose a branch, the runs differ.
    return {
        kernel: [sum(times) / runs] if len(times) % runs else np.reshape(times, (runs, -1)).min(0).tolist()
        for kernel, times in events.items()
    }


def kernel_times(
    calls: Mapping[str, Sequence[float]], schedule: str, ops: Mapping[str, str]
) -> tuple[KernelTime, ...]:
    """`ops` has each node's op. Where a loop or a branch hides which call was whose, they share the time equally."""
    # A kernel counts for its first node, and a quantised op's own comes after those that decode its operands.
    order = {node: (op == "DequantizeLinear", place) for place, (node, op) in enumerate(ops.items())}
    callers = defaultdict(list)
    for kernel, location in _CALL.findall(schedule):
        callers[kernel].append(tuple(sorted(order.keys() & places_in_text(location), key=order.__getitem__)))
    total, found = sum(map(sum, calls.values())) or 1, []
    for kernel, times in calls.items():
        sites = callers[kernel] or [()]
        for nodes, time in zip(
            sites, times if len(times) == len(sites) else [sum(times) / len(sites)] * len(sites)
        ):
            found.append(KernelTime(kernel, nodes, tuple(ops[node] for node in nodes), time / total))
    return tuple(sorted(found, key=lambda each: -each.share))


def node_times(kernels: Sequence[KernelTime]) -> tuple[NodeTime, ...]:
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for each in kernels:
        shares[next(zip(each.nodes, each.ops), (_NO_NODE, ""))] += each.share
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return tuple(NodeTime(node, op, share) for (node, op), share in ranked)


def _element(dtype: np.dtype) -> str:
    special = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>", "complex128": "complex<f64>"}
    return special.get(dtype.name) or f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _tool(name: str, *arguments: str) -> str:
    command = [str(iree_runtime_tool(name)), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", preexec_fn=BEFORE_TOOL)
    if done.returncode:
        raise TmpatchError(f"{name} failed: {one_line(done.stderr) or f'exit status {done.returncode}'}")
    return done.stdout
