"""`tmpatch compile`"""

from __future__ import annotations

import argparse
import sys

from tmpatch.cli.check import print_findings, print_verdict
from tmpatch.cli.common import print_warnings
from tmpatch.cli.options import (
    add_compiler_options,
    add_model_options,
    add_params_options,
    compiler_options,
    params_options,
    protect_rule_files,
)
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, print_json, progress_line
from tmpatch.errors import CompileError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or MLIR that holds ONNX ops")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the .vmfb file to write")
    add_compiler_options(parser)
    parser.add_argument(
        "--verify",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="run the file, and compare it with onnxruntime (the default)",
    )
    parser.add_argument(
        "--inputs",
        action="append",
        metavar="PATH",
        help="an .npz file or a test_data_set folder to check it on (repeatable; default: made-up inputs)",
    )
    add_params_options(parser)
    add_model_options(parser, pipeline=False)


def run(args: argparse.Namespace) -> int:
    from tmpatch.ship.compile import compile

    protect_rule_files(args)
    options = compiler_options(args) | params_options(args) | {"verify": args.verify, "inputs": args.inputs}
    try:
        with progress_line() as progress:
            result = compile(args.model, args.output, progress=progress, **options)
    except CompileError as error:
        print_failure(error, args.json)
        return EXIT_FINDINGS
    if args.json:
        print_json(result)
    else:
        print_warnings(result.warnings)
        notes = [result.fallback, *(f"not checked: {each}" for each in result.unchecked if args.verify)]
        for note in filter(None, notes):
            Printer().line(f"note: {note}", "yellow")
        weights = f", with its weights in {result.params}" if result.params else ""
        Printer().line(f"{result.model}: compiled to {result.output}{weights}", "green")
    return EXIT_OK


def print_failure(error: CompileError, as_json: bool) -> None:
    if as_json:
        print_json(error.result)
    else:
        out = Printer(sys.stderr)
        print_findings(error.result.findings, out)
        print_verdict(error.result, out)
