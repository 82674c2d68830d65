"""`tmpatch lower`"""

from __future__ import annotations

import argparse
import sys

from tmpatch.cli.check import print_findings, print_verdict
from tmpatch.cli.common import print_warnings
from tmpatch.cli.options import (
    add_model_options,
    add_params_options,
    add_to_option,
    model_options,
    params_options,
    protect_rule_files,
)
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, print_json, progress_line
from tmpatch.errors import TmpatchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or MLIR that holds ONNX ops")
    add_to_option(parser, "patched", "torch")
    parser.add_argument(
        "-o", "--output", default="-", metavar="OUT", help="the file to write (default: stdout)"
    )
    parser.add_argument(
        "--emit-bytecode",
        action="store_true",
        default=None,
        help="write bytecode (the default for a .mlirbc file)",
    )
    parser.add_argument(
        "--entry",
        metavar="NAME",
        help="the function's name (default: main for TOSA and StableHLO, else the graph's)",
    )
    parser.add_argument("--locations", action="store_true", help="keep the names of inputs and nodes in text")
    parser.add_argument("--portable", action="store_true", help="write StableHLO as a portable artifact")
    parser.add_argument(
        "--portable-version",
        metavar="X.Y.Z",
        help="the same, in this version (default: that of 12 weeks before)",
    )
    add_params_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from tmpatch.ship.lower import lower

    if args.output == "-" and args.json:
        raise TmpatchError("--json needs -o, or the IR and the JSON would both go to standard output")
    portable = args.portable_version or args.portable
    if args.output == "-" and (args.emit_bytecode or portable) and sys.stdout.isatty():
        raise TmpatchError("bytecode is not written to a terminal; give a file with -o")
    protect_rule_files(args)
    with progress_line() as progress:
        result = lower(
            args.model,
            args.output,
            bytecode=args.emit_bytecode,
            entry=args.entry,
            locations=args.locations,
            portable=portable,
            progress=progress,
            options=model_options(args),
            **params_options(args),
        )
    print_warnings(() if args.json else result.warnings)
    if args.json:
        print_json(result)
    elif not result.ok:
        out = Printer(sys.stderr)
        print_findings(result.findings, out)
        print_verdict(result, out)
    else:
        for boundary in result.quantization:
            print(boundary, file=sys.stderr)
    return EXIT_OK if result.ok else EXIT_FINDINGS
