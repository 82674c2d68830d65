"""The `tmpatch` command. A subcommand's module loads only when it is chosen."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

from tmpatch.cli.common import guarded
from tmpatch.cli.terminal import EXIT_ERROR

SUBCOMMANDS = {
    "check": "list the ops that a model needs, and everything that blocks it",
    "lower": "lower a model to the IR that a back end wants",
    "compile": "compile a model with IREE, to a .vmfb that tmpatch.Session or IREE's runtime loads",
    "verify": "compile and run a model, and compare its outputs with onnxruntime's",
    "bench": "time a compiled model beside onnxruntime, and say which nodes the time goes to",
    "training-step": "turn a forward model into an ONNX model that takes one step of training",
    "write-weights": "put trained weights back into the forward model",
    "reduce": "shrink a model that goes wrong to a small case for a bug report",
    "sweep": "test generated models against onnxruntime and onnx.reference",
    "rules": "list the rules, or audit which faults stock still has",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    return guarded(lambda: _dispatch(words), error_code=EXIT_ERROR)


def _dispatch(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tmpatch",
        description="Make ONNX models lower through unmodified torch-mlir, or find out why they do not.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=_version() if "--version" in words else "")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, summary in SUBCOMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = choices.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name == chosen:
            _module_of(name).add_arguments(subparser)
    passed_on: list[str] = []
    if chosen in choices.choices and choices.choices[chosen].get_default("compiler_flags") is not None:
        words, passed_on = _split_compiler_flags(words)
    args = parser.parse_args(words)
    args.compiler_flags = passed_on
    return int(_module_of(args.command).run(args))


def _module_of(command: str) -> ModuleType:
    return importlib.import_module(f"tmpatch.cli.{command.replace('-', '_')}")


def _split_compiler_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those for `iree-compile`."""
    end = words.index("--") if "--" in words else len(words)
    theirs = [word for word in words[:end] if word.startswith(("--iree-", "--mlir-"))]
    return [word for word in words[:end] if word not in theirs], theirs + words[end + 1 :]


def _version() -> str:
    from importlib.metadata import version

    return f"tmpatch {version('tmpatch')} (torch-mlir {version('torch-mlir')})"


if __name__ == "__main__":
    sys.exit(main())
