"""The flags that several commands share, and their keyword arguments in Python."""

from __future__ import annotations

import argparse
import math
from dataclasses import fields
from typing import Any

from tmpatch.cli.common import (
    add_choice_arguments,
    add_import_arguments,
    add_rule_arguments,
    add_shape_arguments,
    loaded_rules,
)
from tmpatch.driver.options import Options
from tmpatch.files import refuse_to_overwrite

_TARGETS = "linalg, iree, iree-cpu, tosa, stablehlo or a plug-in's"


def add_to_option(parser: argparse.ArgumentParser, *stops: str) -> None:
    """`stops` are places on the way to any back end, and bring `--target`."""
    early = f"; or {' or '.join(stops)}, to stop there" if stops else ""
    parser.add_argument(
        "--to",
        metavar="TARGET",
        help=f"the back end: {_TARGETS}{early} (default: iree's IR, lowered to linalg)",
    )
    if stops:
        parser.add_argument(
            "--target",
            metavar="NAME",
            help=f"with --to {' or '.join(stops)}, the back end that the rules serve",
        )


def add_model_options(parser: argparse.ArgumentParser, pipeline: bool = True) -> None:
    add_shape_arguments(parser)
    add_import_arguments(parser)
    add_rule_arguments(parser)
    add_choice_arguments(parser)
    parser.add_argument(
        "--timeout",
        type=_positive,
        metavar="SECONDS",
        help="how long one stage may take before it counts as hung",
    )
    if pipeline:
        add_pipeline_option(parser)
        parser.add_argument(
            "--quantized-io",
            action="store_true",
            help="leave the first QuantizeLinear and the last DequantizeLinear to the caller",
        )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_pipeline_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--full-pipeline",
        action="store_true",
        help="run stock's whole ONNX pipeline, and not the short one that skips its shape inference",
    )


def model_options(args: argparse.Namespace) -> Options:
    """From those of the command's flags that are named as a field."""
    given = {field.name: getattr(args, field.name) for field in fields(Options) if field.name in args}
    return Options(rules=loaded_rules(args), **given)


def add_compiler_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Any --iree-... or --mlir-... flag, and all that follows --, goes on to iree-compile."
    parser.set_defaults(compiler_flags=[])
    parser.add_argument(
        "--cpu",
        default="host",
        help="the CPU to build for, as LLVM names it, such as x86-64-v3 (default: host)",
    )
    parser.add_argument(
        "--to", metavar="TARGET", help="iree, iree-cpu or a target derived from one (default: iree-cpu)"
    )


def compiler_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"options": model_options(args), "cpu": args.cpu, "flags": args.compiler_flags}


def add_bench_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=_count, default=1, metavar="N", help="for both runtimes (default: 1)")
    add("--vmfb", metavar="FILE", help="time this file from `tmpatch compile`, in place of a new one")
    add("--seconds", type=_positive, default=3.0, help="how long to time (default: 3)")
    add("--inputs", metavar="PATH", help="an .npz file or a test_data_set folder (default: seeded inputs)")
    add("--seed", type=_count, default=0, help="the seed of the inputs (default: 0)")
    add("--keep-dynamic", action="store_true", help="let --dim and --input-shape size the inputs only")


def add_params_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("external weights, as in iree-import-onnx").add_argument
    switch = argparse.BooleanOptionalAction
    add("--externalize-params", action=switch, default=False, help="move the weights to an .irpa archive")
    add("--save-params-to", metavar="PATH", help="the archive (default: OUT_params.irpa, beside the output)")
    add("--save-params", action=switch, default=True, help="write the archive (the default)")
    add("--params-scope", default="model", metavar="NAME", help="the weights' scope (default: model)")
    add(
        "--num-elements-threshold",
        type=_count,
        default=100,
        metavar="N",
        help="the fewest elements of a weight that moves (default: 100)",
    )
    add("--param-gb-threshold", type=float, metavar="GB", help="no effect: weights are not held in memory")


def params_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("externalize_params", "save_params_to", "save_params", "params_scope", "num_elements_threshold")
    return {name: getattr(args, name) for name in names}


def protect_rule_files(args: argparse.Namespace) -> None:
    from tmpatch.backends.iree.model import default_archive

    has_archive = args.externalize_params and args.save_params
    archive = (args.save_params_to or default_archive(args.output)) if has_archive else None
    refuse_to_overwrite([args.output, archive], args.load_rules, "a file of rules")


def add_stock_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stock", action="store_true", help="use stock torch-mlir alone, without tmpatch")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_stock_option(parser)
    parser.add_argument(
        "--inputs",
        action="append",
        metavar="PATH",
        help="an .npz file or a test_data_set folder (repeatable; default: seeded inputs at several sizes)",
    )
    parser.add_argument("--seed", type=_count, default=0, help="the seed of the inputs (default: 0)")
    parser.add_argument(
        "--keep-dynamic",
        action="store_true",
        help="let --dim and --input-shape size the inputs only, not the IR",
    )
    parser.add_argument("--rtol", type=_not_negative, help="relative tolerance (default: by type)")
    parser.add_argument(
        "--atol", type=_not_negative, help="absolute tolerance (default: by type and size of values)"
    )


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("inputs", "seed", "keep_dynamic", "rtol", "atol")}


def _not_negative(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, not {text!r}")


def _positive(text: str) -> float:
    if not (number := _not_negative(text)):
        raise argparse.ArgumentTypeError("expected a number above 0")
    return number


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number that is not negative, not {text!r}")
    return int(text)
