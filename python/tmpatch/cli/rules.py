"""List every rule with its reason, and find the faults that the installed back end no longer has."""

from __future__ import annotations

import argparse
import difflib
from collections import Counter

from tmpatch.cli.common import add_rule_arguments, loaded_rules
from tmpatch.cli.options import add_to_option
from tmpatch.cli.terminal import EXIT_FINDINGS, EXIT_OK, Printer, counted, print_json, progress_line
from tmpatch.diagnose.audit import RuleInfo, audit, list_rules
from tmpatch.errors import TmpatchError

_FINDINGS = ("not-needed", "bad-witness")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--op", action="append", help="only the rules for this op (repeatable)")
    add(
        "--audit",
        action="store_true",
        help="run each fault's witness through stock alone, to find the faults that can be retired",
    )
    add("--jobs", "-j", type=int, default=1, metavar="N", help="how many processes work at once (default: 1)")
    add(
        "--timeout",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="for each stage of a witness (default: 20)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add_to_option(parser)
    add_rule_arguments(parser)


def run(args: argparse.Namespace) -> int:
    extra = loaded_rules(args)
    rules = list_rules(extra, to=args.to)
    ruled = {rule.op for rule in rules}
    for op in args.op or ():
        if op not in ruled:
            close = " or ".join(difflib.get_close_matches(op, ruled))
            raise TmpatchError(f"no rule rewrites {op!r}" + (close and f"; did you mean {close}?"))
    if args.audit:
        with progress_line() as show:
            rules = audit(
                args.op,
                to=args.to,
                rules=extra,
                jobs=args.jobs,
                timeout=args.timeout,
                progress=lambda done, total: show(f"{done}/{total} witnesses"),
            )
    else:
        rules = [rule for rule in rules if not args.op or rule.op in args.op]
    if args.json:
        print_json({"rules": rules})
    else:
        _print(rules)
    return EXIT_FINDINGS if any(rule.verdict in _FINDINGS for rule in rules) else EXIT_OK


def _print(rules: list[RuleInfo]) -> None:
    out = Printer()
    for flag in dict.fromkeys(rule.flag for rule in rules):
        out.line(f"--{flag}", "bold")
        for rule in (rule for rule in rules if rule.flag == flag):
            op = ".".join(filter(None, (rule.domain, rule.op)))
            versions = f" {','.join(map(str, rule.versions))}" if rule.versions else ""
            out.line(f"  {rule.name} ({op}{versions}): {rule.reason}")
            if rule.verdict:
                verdict = ": ".join(filter(None, (rule.verdict, rule.detail)))
                out.line(f"    {verdict}", "yellow" if rule.verdict in _FINDINGS else "dim")
    verdicts = Counter(rule.verdict for rule in rules if rule.verdict)
    count = len({(rule.name, rule.domain, rule.op, rule.versions) for rule in rules})
    out.line(", ".join([counted(count, "rule"), *(f"{n} {name}" for name, n in verdicts.most_common())]))
