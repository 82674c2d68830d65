"""Which ONNX nodes a compiled model spends its time in, by IREE's own profiler."""

from __future__ import annotations

import json
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmpatch.backends.iree.metadata import ENTRY
from tmpatch.backends.mlir.pipeline import one_line
from tmpatch.errors import TmpatchError
from tmpatch.locations import places_in_text
from tmpatch.private_apis import iree_runtime_tool
from tmpatch.processes.forking import BEFORE_TOOL

FLOW_FLAGS = (
    "--compile-to=flow",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=8",
    "--mlir-elide-resource-strings-if-larger=8",
)
"""Make `iree-compile` write the IR in which each call of a kernel still has its node's name."""

_CALL = re.compile(r'flow\.dispatch @\S+?::@"?([^"\s(\[]+).*? (loc\(.*)$', re.MULTILINE)
_NO_NODE = "(IREE's own copying and packing)"
_SECONDS = 0.1


@dataclass(frozen=True)
class NodeTime:
    """A kernel counts for the node that it was built around, with all that IREE fused into it."""

    node: str
    op: str
    share: float
    """Of the time in all kernels, from 0 to 1."""


def kernel_times(program: str, arguments: Sequence[np.ndarray], folder: Path) -> Counter[str]:
    """Nanoseconds by kernel, over some calls on one thread."""
    inputs = []
    for index, array in enumerate(arguments):
        path = folder / f"input{index}.bin"
        path.write_bytes(array.tobytes())
        inputs.append(f"--input={'x'.join([*map(str, array.shape), _element(array.dtype)])}=@{path}")
    profile = folder / "profile"
    _tool(
        "iree-benchmark-module",
        f"--module={program}",
        f"--function={ENTRY}",
        "--device=local-sync",
        f"--benchmark_min_time={_SECONDS}s",
        "--device_profiling_mode=host-execution,executable-metadata",
        f"--device_profiling_output={profile}",
        *inputs,
    )
    times: Counter[str] = Counter()
    for row in map(
        json.loads, _tool("iree-profile", "dispatch", "--format=jsonl", str(profile)).splitlines()
    ):
        if row["type"] == "host_dispatch_group":
            times[row["key"]] += row["total_ns"]
    return times


def node_times(kernels: Mapping[str, int], flow: str, ops: Mapping[str, str]) -> tuple[NodeTime, ...]:
    """`ops` has each node's op. Nodes that are alike call one kernel, and share its time equally."""
    callers = defaultdict(list)
    for kernel, location in _CALL.findall(flow):
        callers[kernel].append(next((place for place in places_in_text(location) if place in ops), _NO_NODE))
    shares: dict[str, float] = defaultdict(float)
    total = sum(kernels.values()) or 1
    for kernel, time in kernels.items():
        nodes = callers[kernel] or [_NO_NODE]
        for node in nodes:
            shares[node] += time / len(nodes) / total
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return tuple(NodeTime(node, ops.get(node, ""), share) for node, share in ranked)


def _element(dtype: np.dtype) -> str:
    special = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>", "complex128": "complex<f64>"}
    return special.get(dtype.name) or f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _tool(name: str, *arguments: str) -> str:
    command = [str(iree_runtime_tool(name)), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", preexec_fn=BEFORE_TOOL)
    if done.returncode:
        raise TmpatchError(f"{name} failed: {one_line(done.stderr)}")
    return done.stdout
