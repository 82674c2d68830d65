"""`tmpatch verify`"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from tmpatch.cli.check import print_findings
from tmpatch.cli.common import print_warnings
from tmpatch.cli.options import add_model_options, add_run_options, add_to_option, model_options, run_options
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, print_json, progress_line

if TYPE_CHECKING:
    from tmpatch.diagnose.verify import VerifyResult
    from tmpatch.testing.compare import Comparison

_ORACLES = {
    "onnxruntime": "onnxruntime",
    "reference": "onnx.reference",
    "stored": "the stored outputs",
    "differences": "finite differences",
}
_RUNNERS = {"xla": "XLA", "arm": "Arm's reference model", "linalg": "MLIR's JIT, by way of linalg"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model")
    parser.add_argument(
        "--vmfb", metavar="FILE", help="check this file from `tmpatch compile` against the model"
    )
    add_to_option(parser)
    add_run_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from tmpatch.diagnose.verify import verify

    with progress_line() as progress:
        result = verify(
            args.model, vmfb=args.vmfb, progress=progress, options=model_options(args), **run_options(args)
        )
    if args.json:
        print_json(result)
    else:
        print_warnings(result.warnings)
        _print(result, Printer())
    return EXIT_OK if result.ok else EXIT_FINDINGS


def _print(result: VerifyResult, out: Printer) -> None:
    if result.outputs:
        header = ("output", "type", "max abs error", "max rel error", "tolerance", "verdict")
        out.table(
            header, [_row(o) for o in result.outputs], ["red" if o.mismatch else None for o in result.outputs]
        )
        out.line()
    if labelled := [run for run in result.runs if run.inputs]:
        for run in labelled:
            out.line(f"{run.status} on {run.inputs}", None if run.status == "right" else "red")
        out.line()
    for note in result.notes:
        out.line(f"note: {note}", "yellow")
    print_findings(result.findings, out)
    if found := result.divergence:
        op = ".".join(filter(None, (found.domain, found.op)))
        out.line(f"first node that diverges: {found.node} ({op})", "red")
        out.line(
            f"  rewritten by {', '.join(found.rules)}"
            if found.rules
            else "  left to stock: no rule rewrote it"
        )
        out.line(f"  {found.detail}")
        out.line()
    verdicts = {
        "right": f"matches {_ORACLES.get(result.oracle)}",
        "wrong": f"differs from {_ORACLES.get(result.oracle)}: {result.detail}",
        "oracle-fault": f"cannot be judged: it differs where {_ORACLES.get(result.oracle)} has a known fault",
        "blocked": "does not lower" + ("" if result.findings else f": {result.detail}"),
    }
    verdict = verdicts.get(result.status, f"{result.status} when run: {result.detail}")
    if result.status != "blocked" and not result.to.startswith(result.ran_on):
        out.line(f"ran on {_RUNNERS.get(result.ran_on, result.ran_on)}")
    out.line(f"{result.model}: {verdict}", "green" if result.ok else "red")


def _row(output: Comparison) -> tuple[str, ...]:
    errors = [
        "-" if error is None else f"{error:.2g}" for error in (output.max_abs_error, output.max_rel_error)
    ]
    allowed = output.tolerance
    tolerance = f"{allowed.atol:.2g} + {allowed.rtol:.2g} * |expected|" if allowed else "exact"
    return output.name, output.type, *errors, tolerance, "wrong" if output.mismatch else "right"
