"""`tmpatch check`"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from tmpatch.cli.common import print_error, print_warnings
from tmpatch.cli.options import add_model_options, add_stock_option, add_to_option, model_options
from tmpatch.cli.terminal import (
    EXIT_ERROR,
    EXIT_FINDINGS,
    EXIT_OK,
    Printer,
    counted,
    print_json,
    progress_line,
)
from tmpatch.diagnose.findings import CheckResult, Finding
from tmpatch.errors import TmpatchError

_LISTED = 5
_VERDICT_COLOURS = {"rewritten": "cyan", "kept": "cyan", "blocked": "red", "unchecked": "yellow"}
_KINDS = {
    "unsupported": "unsupported",
    "invalid": "invalid",
    "rule-error": "a rule broke",
    "kept": "kept",
    "failure": "stock fails at {stage}",
    "crash": "stock crashes at {stage}",
    "hang": "stock hangs at {stage}",
    "violation": "lowers, but breaks the dialect's specification",
    "wrong": "compiles, but goes wrong",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="an ONNX model, or MLIR that holds ONNX ops"
    )
    add_to_option(parser, "torch")
    add_stock_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from tmpatch.diagnose.check import check
    from tmpatch.driver.goal import choose_goal

    options, code = model_options(args), EXIT_OK
    choose_goal(options, ["torch"])  # A bad flag is no model's fault.
    results: list[Any] = []
    for model in args.models:
        try:
            with progress_line() as progress:
                result = check(model, progress=progress, options=options)
        except TmpatchError as error:
            print_error(str(error) if len(args.models) == 1 or model in str(error) else f"{model}: {error}")
            results.append({"model": model, "ok": False, "error": str(error)})
            code = EXIT_ERROR
            continue
        code = max(code, EXIT_OK if result.ok else EXIT_FINDINGS)
        if not args.json:
            if results:
                print()
            print_warnings(result.warnings)
            print_check(result, Printer())
        results.append(result)
    if args.json:
        print_json(results)
    return code


def print_check(result: CheckResult, out: Printer) -> None:
    rows = [
        (_op_name(use.domain, use.op), str(use.opset), str(use.count), use.verdict, ", ".join(use.rules))
        for use in result.ops
    ]
    out.table(
        ("op", "opset", "nodes", "verdict", "rule"), rows, [_VERDICT_COLOURS.get(row[3]) for row in rows]
    )
    out.line()
    reasons = {rule: reason for use in result.ops for rule, reason in zip(use.rules, use.reasons)}
    for rule, reason in reasons.items():
        out.line(f"  {rule}: {reason}", "dim")
    if reasons:
        out.line()
    print_findings(result.findings, out)
    print_verdict(result, out)


def print_verdict(result: CheckResult, out: Printer) -> None:
    for each in result.assumptions:
        subject = f"{each.op} ({_some(each.nodes)})" if each.op else "The model"
        out.line(f"{subject} assumes, unchecked: {each.statement}", "yellow")
    for boundary in result.quantization:
        out.line(str(boundary))
    how = f"to {result.to}{' with stock alone' * result.stock}"
    if result.ok:
        kept = sum(use.count for use in result.ops if use.verdict == "kept")
        apart = f", apart from {counted(kept, 'kept node')}" if kept else ""
        out.line(f"{result.model}: lowers {how}{apart}", "green")
    elif all(finding.kind == "violation" for finding in result.findings):
        out.line(
            f"{result.model}: lowers {how}, but is not valid there: {counted(len(result.findings), 'violation')}",
            "red",
        )
    else:
        out.line(f"{result.model}: does not lower {how}: {counted(len(result.findings), 'blocker')}", "red")


def print_findings(findings: Sequence[Finding], out: Printer) -> None:
    for finding in findings:
        op = f"{_op_name(finding.domain, finding.op)} (opset {finding.opset})"
        subject = f"{op}, {counted(finding.count, 'node')}" if finding.nodes else "the model"
        out.line(f"{subject}: {_KINDS[finding.kind].format(stage=finding.stage)}", "red")
        if finding.nodes:
            out.line(f"  nodes:  {_some(finding.nodes)}")
        if any(finding.input_types):
            out.line(f"  inputs: {_some(['(' + ', '.join(types) + ')' for types in finding.input_types])}")
        out.line(f"  cause:  {finding.cause}")
        out.line(f"  to do:  {finding.advice}")
        out.line()


def _op_name(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def _some(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + rest
