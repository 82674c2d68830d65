"""What tmpatch adds to a build."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnx

import tmpatch
from benchmarks import models
from benchmarks.measure import Figure, Process, paired, process, seconds
from tmpatch.backends.mlir.pipeline import run_passes, stock_import
from tmpatch.driver.goal import choose_goal
from tmpatch.processes.isolate import isolated
from tmpatch.rewrite.registry import find_target
from tmpatch.testing.trial import STOCK

_ONE_OP = """func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
    attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.Relu"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}"""


def _patch(model: Path, folder: Path) -> Process:
    return process("tmpatch-opt", model, "--tmpatch", "--emit-bytecode", "-o", folder / "ours.mlirbc")


def importing(folder: Path, pairs: int) -> Iterator[Figure]:
    def figure(name: str, path: Path) -> Figure:
        stock = ("torch-mlir-import-onnx", path, "--temp-dir", folder, "-o", folder / "theirs.mlir")
        return paired(
            f"Import and patch {name}",
            "`torch-mlir-import-onnx`",
            lambda: _patch(path, folder).seconds,
            lambda: process(*stock).seconds,
            pairs,
        )

    yield figure("MiniLM (90 MB)", models.minilm())
    yield figure("ResNet-50 (102 MB)", models.saved(models.resnet(50, 1), folder / "resnet.onnx"))
    yield figure("10,000 nodes", models.saved(models.chain(10_000), folder / "chain.onnx"))


def memory(folder: Path, pairs: int) -> Iterator[Figure]:
    path = models.with_external_weights(folder, 2.5)
    size = (folder / "weights.bin").stat().st_size / 1e9
    peaks = [_patch(path, folder).peak_gb for _ in range(min(pairs, 3))]
    yield Figure("Peak memory, external weights", "the weights' size", "GB", peaks, [size] * len(peaks))


def applying(folder: Path, pairs: int) -> Iterator[Figure]:
    def figure(name: str, model: onnx.ModelProto, stock_runs: int) -> Figure:
        ours, theirs = [], []
        for turn in range(pairs + 1):
            module = stock_import(model)
            ours.append(seconds(partial(tmpatch.apply, module)))
            if 0 < turn <= stock_runs:
                theirs.append(seconds(partial(run_passes, module, find_target(None).backend.to_torch)))
        return Figure(f"`apply`, {name}", "stock's ONNX pipeline", "s", ours[1:], (theirs * pairs)[:pairs])

    yield figure("10,000 ops, none to rewrite", models.chain(10_000), pairs)
    # Stock takes minutes on these, so it runs once.
    yield figure("1,000 training BatchNormalizations", models.batch_norms(1000, (2, 8, 4, 4)), 1)


def scaling(folder: Path, pairs: int) -> Iterator[Figure]:
    paths = [models.saved(models.chain(nodes), folder / f"{nodes}.onnx") for nodes in (100_000, 10_000)]
    large, small = zip(*([_patch(path, folder) for path in paths] for _ in range(min(pairs, 3))))
    yield Figure(
        "Time, 100,000 nodes", "10,000 nodes", "s", [p.seconds for p in large], [p.seconds for p in small]
    )
    yield Figure(
        "Memory, 100,000 nodes", "10,000 nodes", "GB", [p.peak_gb for p in large], [p.peak_gb for p in small]
    )


def start_up(folder: Path, pairs: int) -> Iterator[Figure]:
    (folder / "one.mlir").write_text(_ONE_OP)
    yield paired(
        "Start-up: `tmpatch-opt --tmpatch`, one op",
        "`import torch_mlir.ir, onnx`",
        lambda: process("tmpatch-opt", folder / "one.mlir", "--tmpatch").seconds,
        lambda: process("python", "-c", "import torch_mlir.ir, onnx").seconds,
        2 * pairs,
    )


def checking(folder: Path, pairs: int) -> Iterator[Figure]:
    path = models.minilm()

    def with_stock() -> float:
        start = time.perf_counter()
        isolated(lambda _: choose_goal(STOCK).reach(stock_import(onnx.load(path))), timeout=600)
        return time.perf_counter() - start

    peer = "stock's import and lowering, as far as they get"
    yield paired("`check`, MiniLM", peer, lambda: seconds(lambda: tmpatch.check(path)), with_stock, pairs)
