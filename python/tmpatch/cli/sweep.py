"""Generate valid models, and compare tmpatch and stock torch-mlir with the oracles."""

from __future__ import annotations

import argparse
import shlex
import sys
from typing import TYPE_CHECKING, Any

from tmpatch.cli.common import add_rule_arguments, loaded_rules
from tmpatch.cli.options import add_pipeline_option, add_to_option
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, print_json, progress_line

if TYPE_CHECKING:
    from tmpatch.testing.sweep.runner import SweepCase, SweepResult, SweepTally

_LONGEST_DETAIL = 260
_HEADINGS = ("op", "right", "wrong", "failed", "refused", "crashed", "set aside", "untouched")
_STOCK_HEADINGS = ("needless", "stock right", "stock wrong")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--op",
        action="append",
        help="an op, or several with commas; also Chain and ShapeChain (repeatable; default: all)",
    )
    add("--graphs", action="store_true", help="draw whole graphs, and run each at several sizes")
    add("--gradients", action="store_true", help="judge the models' gradients, against finite differences")
    add(
        "--session", action="store_true", help="run each case through compile and Session, with the check off"
    )
    add("--static", action="store_true", help="pin every dim of the inputs")
    add(
        "--cases",
        type=int,
        metavar="N",
        help="how many cases in all, dealt evenly to the ops (default: 20 for each op, or 100 graphs)",
    )
    add("--seed", type=int, default=0, help="another seed gives other models (default: 0)")
    add("--index", type=int, metavar="I", help="run only this case of each op")
    add(
        "--shard", type=_shard, default=(1, 1), metavar="I/N", help="run the I-th of N parts, counting from 1"
    )
    add("--jobs", "-j", type=int, default=1, metavar="N", help="how many processes work at once (default: 1)")
    add(
        "--timeout",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="for each stage of a case (default: 20)",
    )
    add("--no-stock", action="store_true", help="skip the runs through stock alone")
    add(
        "--output",
        "-o",
        default="sweep-failures",
        metavar="DIR",
        help="where failures are saved (default: sweep-failures)",
    )
    add("--verbose", "-v", action="store_true", help="print a line for every case, not only for failures")
    add("--json", action="store_true", help="print the result as JSON")
    add_to_option(parser)
    add_pipeline_option(parser)
    add_rule_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tmpatch.driver.compile import for_compiling
    from tmpatch.driver.options import Options
    from tmpatch.ship.trials import run_sessions
    from tmpatch.testing.batch import run_trials
    from tmpatch.testing.sweep.runner import sweep

    if args.session:
        args.to = for_compiling(Options(to=args.to, rules=loaded_rules(args))).to
    out = Printer()
    with progress_line() as show:

        def progress(case: SweepCase, done: int, total: int) -> None:
            if not args.json and (case.failed or args.verbose or (case.status == "right" and case.detail)):
                if sys.stderr.isatty():
                    show("")
                out.line(_line(case), "red" if case.status == "wrong" else None)
                sys.stdout.flush()
            show(f"{done}/{total} cases")

        show("drawing cases")
        result = sweep(
            [op for names in args.op or () for op in names.split(",")],
            graphs=args.graphs,
            gradients=args.gradients,
            static=args.static,
            cases=args.cases,
            seed=args.seed,
            index=args.index,
            shard=args.shard,
            rules=loaded_rules(args),
            stock=not args.no_stock,
            to=args.to,
            full_pipeline=args.full_pipeline,
            jobs=args.jobs,
            timeout=args.timeout,
            save_to=args.output,
            progress=progress,
            trials=run_sessions if args.session else run_trials,
        )
    if args.json:
        print_json(_as_json(result))
    else:
        _print_table(out, result, stock=not (args.no_stock or args.gradients))
        _print_replay(out, result, args)
    return EXIT_OK if result.ok else EXIT_FINDINGS


def _shard(text: str) -> tuple[int, int]:
    part, _, parts = text.partition("/")
    if not (part.isdecimal() and parts.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected I/N, such as 1/4, not {text!r}")
    return int(part), int(parts)


def _line(case: SweepCase) -> str:
    detail = case.detail.partition("\n")[0][:_LONGEST_DETAIL]
    notes = [f"by {','.join(case.rules)}" if case.rules else "untouched"] if case.oracle else []
    notes += [f"stock {case.stock_status}"] if case.stock_status else []
    notes += [f"oracle {case.oracle}"] if case.status == "wrong" else []
    stage = f"{case.stage}: " if case.failed else ""
    parts = [f"{case.status} {case.op} #{case.index} {case.summary}", stage + detail, ", ".join(notes)]
    return " | ".join(filter(None, parts))


def _print_table(out: Printer, result: SweepResult, *, stock: bool) -> None:
    def row(name: str, tally: SweepTally) -> list[str]:
        ours = tally.tmpatch
        counts = [
            ours["right"],
            ours["wrong"],
            ours["failed"],
            ours["refused"],
            ours["crashed"] + ours["hung"],
            ours["set-aside"],
            tally.left_to_stock,
        ]
        if stock:
            counts += [tally.rewritten_needlessly, tally.stock["right"], tally.stock["wrong"]]
        return [name, *(str(count or ".") for count in counts)]

    total, by_op = result.total, result.by_op
    failing = {case.op for case in result.failures}
    out.table(
        [*_HEADINGS, *_STOCK_HEADINGS * stock],
        [*(row(*item) for item in by_op.items()), row("total", total)],
        [*("red" if op in failing else None for op in by_op), "bold"],
    )
    judged = len(result.cases) - total.tmpatch["set-aside"]
    out.line(
        f"seed {result.seed}: {total.tmpatch['right']} of {judged} right"
        if judged
        else "no case could be judged"
    )


def _print_replay(out: Printer, result: SweepResult, args: argparse.Namespace) -> None:
    words = ["--to", args.to] if args.to else []
    words += [word for path in args.load_rules for word in ("--load-rules", path)]
    flag = "".join(f" {shlex.quote(word)}" for word in words)
    for case in result.failures[:1]:
        folder = shlex.quote(case.saved or "")
        out.line(
            f"To replay a failure: tmpatch verify {folder}/model.onnx --inputs {folder}/test_data_set_0{flag}"
        )
        out.line(
            f"To draw it again:    tmpatch sweep --seed {result.seed} --op {case.op} --index {case.index}{flag}"
            + " --static" * args.static
            + " --gradients" * args.gradients
            + " --session" * args.session
        )


def _as_json(result: SweepResult) -> dict[str, Any]:
    return {
        "seed": result.seed,
        "ok": result.ok,
        "total": vars(result.total),
        "ops": {op: vars(tally) for op, tally in result.by_op.items()},
        "cases": result.cases,
    }
