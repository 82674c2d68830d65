"""`tmpatch bench`"""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from tmpatch.cli.common import print_warnings
from tmpatch.cli.compile import print_failure
from tmpatch.cli.options import add_bench_options, add_compiler_options, add_model_options, compiler_options
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, counted, print_json, progress_line
from tmpatch.errors import CompileError

if TYPE_CHECKING:
    from tmpatch.ship.bench import BenchResult
    from tmpatch.ship.profile import KernelTime

_LISTED, _LISTED_NODES = 10, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model")
    add_bench_options(parser)
    add_compiler_options(parser)
    add_model_options(parser, pipeline=False)


def run(args: argparse.Namespace) -> int:
    from tmpatch.ship.bench import bench

    names = ("inputs", "threads", "seconds", "seed", "keep_dynamic", "vmfb")
    options = {name: getattr(args, name) for name in names}
    try:
        with progress_line() as progress:
            result = bench(args.model, progress=progress, **options, **compiler_options(args))
    except CompileError as error:
        print_failure(error, args.json)
        return EXIT_FINDINGS
    if args.json:
        print_json(result)
    else:
        print_warnings(result.warnings)
        _print(result, Printer())
    return EXIT_OK


def _print(result: BenchResult, out: Printer) -> None:
    by_op: Counter[str] = Counter()
    for each in result.nodes:
        by_op.update({each.op or each.node: each.share})
    slowest_kernels = [
        (f"{each.share:.1%}", each.kernel, _nodes_of(each)) for each in result.kernels[:_LISTED]
    ]
    slowest_ops = [(f"{share:.1%}", op) for op, share in by_op.most_common(_LISTED)]
    for header, rows in ((("time", "kernel", "nodes"), slowest_kernels), (("time", "op"), slowest_ops)):
        if rows:
            out.table(header, rows, [None] * len(rows))
            out.line()
    if result.note:
        out.line(f"no times by node: {result.note}", "yellow")
    out.line("inputs: " + ", ".join(f"{name}{list(shape)}" for name, shape in result.input_shapes.items()))
    out.line(
        f"{result.model}: {result.seconds * 1e3:.3f} ms, onnxruntime {result.onnxruntime_seconds * 1e3:.3f} ms: "
        f"{result.ratio:.2f} times its time ({counted(result.threads, 'thread')}, {result.pairs} pairs)",
        "bold",
    )


def _nodes_of(kernel: KernelTime) -> str:
    named = [f"{op} {node}" for op, node in zip(kernel.ops, kernel.nodes)]
    rest = len(named) - _LISTED_NODES
    return ", ".join(named[:_LISTED_NODES]) + f" and {rest} more" * (rest > 0)
