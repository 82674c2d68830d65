"""`tmpatch reduce`"""

from __future__ import annotations

import argparse

from tmpatch.cli.options import add_model_options, add_run_options, add_to_option, model_options, run_options
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, counted, print_json, progress_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="an ONNX model that fails, crashes or gives a wrong number"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="a new or empty folder for the case"
    )
    add_to_option(parser, "torch")
    add_run_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from tmpatch.diagnose.reduce import reduce

    options = model_options(args)
    with progress_line() as progress:
        result = reduce(
            args.model,
            args.output,
            rule_files=args.load_rules,
            progress=progress,
            options=options,
            **run_options(args),
        )
    out = Printer()
    if args.json:
        print_json(result)
    elif result.reduced:
        before, after = counted(result.nodes_before, "node"), len(result.nodes)
        out.line(f"{result.model}: reduced from {before} to {after}: {', '.join(result.nodes)}", "green")
        for line in f"{result.status} at {result.stage}: {result.detail}".split("\n"):
            out.line(f"  {line}")
        out.line(f"  to see it again, in {args.output}: {result.command}")
    else:
        out.line(f"{result.model}: nothing to reduce: the result is {result.status}", "yellow")
    return EXIT_OK if result.reduced else EXIT_FINDINGS
