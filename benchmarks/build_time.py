"""The time from an ONNX model to linalg, start-up aside. It is CPU time, in a process of its own."""

from __future__ import annotations

import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks import models, networks
from benchmarks.measure import Figure, paired
from tmpatch.backends.mlir.pipeline import stock_import
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import import_source, warm_up
from tmpatch.processes.isolate import isolated
from tmpatch.testing.trial import STOCK, TMPATCH

_TIMEOUT = 1800


def _ours(path: Path) -> None:
    """As `tmpatch lower` does it."""
    options = Options(to="linalg")
    choose_goal(options).reach(import_source(path, options).module)


def _stocks(path: Path) -> None:
    choose_goal(STOCK).reach(stock_import(onnx.load(path)))


def _cost(lower: Callable[[Path], None], path: Path) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process grew."""

    def work(_: object) -> tuple[float, float]:
        start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        lower(path)
        return time.process_time() - start, (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        ) / 1000

    return isolated(work, timeout=_TIMEOUT).result(f"lowering {path.name}")


def _warm_up(folder: Path) -> None:
    warm_up(TMPATCH)
    warm_up(STOCK)
    _ours(models.saved(models.chain(8), folder / "small.onnx"))


def lowering(folder: Path, pairs: int) -> Iterator[Figure]:
    _warm_up(folder)
    makers = {
        "ResNet-50": partial(models.resnet, 50, 1),
        "ResNet-18, training": partial(models.resnet, 18, 4, True),
        "MobileNetV2": networks.mobilenet,
        "BERT-base, 4 layers, dynamic": partial(networks.bert, 4, "b1", "n128"),
        "100 training BatchNormalizations": partial(models.batch_norms, 100, (2, 8, 4, 4)),
        "int8 ResNet-18, QDQ": partial(networks.quantised, partial(models.resnet, 18, 1), dynamic=False),
        "1,000 small nodes": partial(models.chain, 1000),
    }
    for name, make in makers.items():
        path = models.saved(make(), folder / "model.onnx")
        ours, theirs = (partial(lambda f, p: _cost(f, p)[0], each, path) for each in (_ours, _stocks))
        yield paired(f"{name} to linalg", "stock's import and pipelines", ours, theirs, pairs)


def _quantised_pairs(count: int) -> onnx.ModelProto:
    b = models.Builder(17)
    x = b.input(4, 16)
    for _ in range(count):
        scale, zero = b.positive(), b.constant(np.uint8(128))
        x = b.node("DequantizeLinear", b.node("QuantizeLinear", x, scale, zero), scale, zero)
    return b.model(x)


def _all_different(count: int) -> onnx.ModelProto:
    b = models.Builder(17)
    x = b.input(4, 16)
    for index in range(count):
        x = b.node("LeakyRelu", x, alpha=1 / (index + 2))
    return b.model(x)


def growth(folder: Path, pairs: int) -> Iterator[Figure]:
    _warm_up(folder)
    makers: dict[str, tuple[Callable[[int], onnx.ModelProto], int]] = {
        "training BatchNormalizations": (lambda count: models.batch_norms(count, (2, 8, 4, 4)), 50),
        "Q/DQ pairs": (_quantised_pairs, 100),
        "trees": (networks.forest, 50),
        "nodes that all differ": (_all_different, 500),
    }
    for name, (make, count) in makers.items():
        paths = [models.saved(make(n), folder / f"{n}.onnx") for n in (10 * count, count)]
        large, small = zip(*([_cost(_ours, path) for path in paths] for _ in range(min(pairs, 3))))
        for position, (what, unit) in enumerate((("Time", "s"), ("Memory", "MB"))):
            ours, theirs = ([cost[position] for cost in costs] for costs in (large, small))
            yield Figure(f"{what}, {10 * count:,} {name}", f"{count}", unit, ours, theirs)
