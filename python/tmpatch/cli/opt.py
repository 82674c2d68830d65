"""`tmpatch-opt`: the command line. The work is in `tmpatch.opt`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from tmpatch.cli.common import (
    add_choice_arguments,
    add_import_arguments,
    add_rule_arguments,
    add_shape_arguments,
    guarded,
    print_error,
)
from tmpatch.errors import TmpatchError
from tmpatch.opt.launch import run
from tmpatch.private_apis import option_strings

_EPILOG = """\
passes:
  Any other flag names a pass, and passes run in the order of their flags.
  --tmpatch             every rule, to a fixed point
  --FLAG                one family of rules, such as --decompose-onnx-training-bn
  --tmpatch="target=tosa keep=Attention,Gelu expand=all"
                        either of them, with options
  --PASS[="A=1 B=2"]    a pass or pipeline of torch-mlir or MLIR, with its options

example:
  tmpatch-opt model.onnx --tmpatch --torch-onnx-to-torch-backend-pipeline -o model.mlir
"""
_SWITCHES = {
    "--emit-bytecode": "write bytecode, not text",
    "--split-input-file": "process each piece between `// -----` lines on its own",
    "--allow-unregistered-dialect": "accept ops of unknown dialects",
    "--mlir-print-ir-before-all": "print the IR to standard error before each pass",
    "--mlir-print-ir-after-all": "print the IR to standard error after each pass",
    "--mlir-print-ir-after-change": "print the IR after a pass only if it has changed",
    "--mlir-print-ir-after-failure": "print the IR after a pass only if that has failed",
    "--mlir-print-debuginfo": "print locations, which hold the ONNX node names",
    "--mlir-print-local-scope": "print locations and attributes in place, without aliases",
    "--mlir-print-op-generic": "print ops in the generic form",
    "--mlir-timing": "print each step's time to standard error",
    "--mlir-disable-threading": "accepted for compatibility: passes always run on one thread",
    "--list-passes": "list the passes, and exit",
    "--version": "print the versions of tmpatch, torch-mlir and onnx, and exit",
}

_TRUTHS = {
    **dict.fromkeys(("true", "True", "TRUE", "1"), True),
    **dict.fromkeys(("false", "False", "FALSE", "0"), False),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(message)
        sys.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _make_parser()
    arguments = _spell_passes_as_pipelines(sys.argv[1:] if argv is None else argv, parser)
    return guarded(lambda: _run(parser.parse_args(arguments)))


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tmpatch-opt",
        usage="%(prog)s [INPUT] [PASS ...] [OPTION ...] [-o OUTPUT]",
        description="Run tmpatch's rules and torch-mlir's passes on MLIR or on an ONNX model.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "input",
        nargs="?",
        default="-",
        metavar="INPUT",
        help="MLIR, bytecode, .onnx or .onnxtxt (default: stdin)",
    )
    add("-o", dest="output", default="-", help="where to write the result (default: stdout)")
    add("--pass-pipeline", action="append", default=[], metavar="TEXT", help="passes, in MLIR's textual form")
    add("-p", dest="pass_pipeline", action="append", metavar="TEXT", help="the same as --pass-pipeline")
    for when in ("before", "after"):
        add(
            f"--mlir-print-ir-{when}",
            action="append",
            default=[],
            metavar="PASS",
            help=f"print the IR {when} these passes",
        )
    add(
        "--verify-diagnostics",
        choices=("all", "only-expected"),
        help="check the diagnostics against `expected-error {{...}}` comments; alone, it means all",
    )
    add(
        "--verify-each",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="verify the IR after each pass",
    )
    add(
        "--emit-bytecode-version",
        type=_count,
        metavar="N",
        help="write this version of bytecode, for an older reader",
    )
    add("--target", metavar="NAME", help="the back end that the rules serve, unless a pass names its own")
    add_choice_arguments(parser)
    add_rule_arguments(parser)
    add_shape_arguments(parser)
    add_import_arguments(parser)
    for flag, description in _SWITCHES.items():
        add(flag, action="store_true", help=description)
    add(
        "--mlir-elide-elementsattrs-if-larger",
        type=_count,
        metavar="N",
        help="hide constants of over N elements",
    )
    add(
        "--mlir-elide-resource-strings-if-larger", type=_count, metavar="N", help="hide resources over N long"
    )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a count, not {text!r}")
    return min(int(text), sys.maxsize)


def _spell_passes_as_pipelines(argv: Sequence[str], parser: argparse.ArgumentParser) -> list[str]:
    """Turn `--name=options` into `--pass-pipeline=name{options}`. As in LLVM's tools, one dash will do."""
    options = {option.lstrip("-"): option for option in option_strings(parser)}
    spelled: list[str] = []
    for index, argument in enumerate(argv):
        if argument == "--":
            return [*spelled, *argv[index:]]
        name, equals, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-") or not name[:1].isalpha():
            spelled.append(argument)
        elif name == "verify-diagnostics" and value in ("", *_TRUTHS):
            spelled += ["--verify-diagnostics=all"] * _TRUTHS.get(value, True)
        elif name == "verify-each" and value in _TRUTHS:
            spelled.append("--verify-each" if _TRUTHS[value] else "--no-verify-each")
        elif f"--{name}" in _SWITCHES and value in _TRUTHS:
            spelled += [f"--{name}"] * _TRUTHS[value]
        elif name in options:
            spelled.append(options[name] + equals + value)
        else:
            spelled.append(f"--pass-pipeline={name}{{{value}}}" if value else f"--pass-pipeline={name}")
    return spelled


def _run(args: argparse.Namespace) -> int:
    if args.version:
        from importlib.metadata import version

        print(
            f"tmpatch-opt {version('tmpatch')} (torch-mlir {version('torch-mlir')}, onnx {version('onnx')})"
        )
        return 0
    if args.emit_bytecode_version is not None and not args.emit_bytecode:
        raise TmpatchError("--emit-bytecode-version needs --emit-bytecode")
    return run(args, guarded)


if __name__ == "__main__":
    sys.exit(main())
