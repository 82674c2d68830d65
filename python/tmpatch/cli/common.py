"""What `tmpatch` and `tmpatch-opt` share: error handling and the flags that shape an import."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tmpatch.errors import TmpatchError
from tmpatch.report import printable

if TYPE_CHECKING:
    from tmpatch.rewrite.registry import Plugin

# As a shell reports a process that SIGINT, SIGPIPE or SIGTERM ended.
EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141
EXIT_TERMINATED = 143


def print_error(message: str) -> None:
    lines = "\n".join(printable(line) for line in message.split("\n"))
    with suppress(OSError):
        print(lines if ": error: " in message.partition("\n")[0] else f"error: {lines}", file=sys.stderr)


def print_warnings(warnings: Sequence[str]) -> None:
    for line in warnings:
        print(f"warning: {line}", file=sys.stderr)


def guarded(command: Callable[[], int], *, error_code: int = 1) -> int:
    """Run a command, and turn each failure that is not our bug into one message and an exit code."""
    try:
        with signal_handled(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED)):
            code = command()
            sys.stdout.flush()
        return code
    except TmpatchError as error:
        print_error(str(error))
    except KeyboardInterrupt:
        print_error("interrupted")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _drop_unwritable_output()
        return EXIT_CLOSED_PIPE
    except OSError as error:
        _drop_unwritable_output()
        print_error(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    except MemoryError:
        print_error("out of memory")
    return error_code


@contextmanager
def signal_handled(number: int, handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _drop_unwritable_output() -> None:
    """Python flushes standard output once more as it exits, and would complain again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def add_shape_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--dim` and `--input-shape`, as `args.dims` and `args.input_shapes`: each a dict, or None."""
    parser.add_argument(
        "--dim",
        dest="dims",
        metavar="NAME=SIZE",
        type=_parse_dim,
        action=_CollectPairs,
        help="pin a named dim of the model's inputs, such as batch=1 (repeatable)",
    )
    parser.add_argument(
        "--input-shape",
        dest="input_shapes",
        metavar="INPUT=SHAPE",
        type=_parse_input_shape,
        action=_CollectPairs,
        help="set an input's shape, such as x=1,3,224,224 or x=1x3x?x? (repeatable)",
    )


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each of the other `Options` of an import."""
    parser.add_argument(
        "--constant",
        dest="constants",
        metavar="INPUT=VALUE",
        type=_parse_constant,
        action=_CollectPairs,
        help="fix an input to a value in JSON, such as sr=16000, flag=true or size=[480,640] (repeatable)",
    )
    parser.add_argument(
        "--independent-dims", action="store_true", help="do not take dims of one name to be equal"
    )
    parser.add_argument(
        "--no-guards", dest="guards", action="store_false", help="check no size or index at run time"
    )
    parser.add_argument(
        "--data-dir", metavar="DIR", help="the folder of the model's external data (default: the model's)"
    )
    parser.add_argument(
        "--strict", action="store_true", help="refuse what only onnxruntime accepts, in place of a warning"
    )


def add_rule_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--load-rules`, as `args.load_rules`: a list of paths, which `loaded_rules` loads."""
    parser.add_argument(
        "--load-rules",
        metavar="FILE.py",
        action="append",
        default=[],
        help="run this Python file and add the rules, targets and recipes that it defines (repeatable)",
    )


def add_choice_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--keep` and `--expand`. Each is a list of the texts given, which may be lists with commas."""
    for flag, meaning in (
        ("--keep", "leave these nodes for your own back end"),
        ("--expand", "rewrite these nodes, or `all`, even where stock is trusted"),
    ):
        parser.add_argument(
            flag,
            metavar="NODES",
            action="append",
            default=[],
            help=f"{meaning}: each an op, DOMAIN.OP or a node's name, with commas between (repeatable)",
        )


def loaded_rules(args: argparse.Namespace) -> Sequence[Plugin]:
    if not args.load_rules:
        return []
    from tmpatch.rewrite.registry import load_rules

    return [rule for path in args.load_rules for rule in load_rules(path)]


class _CollectPairs(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, pair: Any, option_string: str | None = None) -> None:
        name, value = pair
        pairs = getattr(namespace, self.dest) or {}
        if pairs.get(name, value) != value:
            raise argparse.ArgumentError(self, f"{name!r} is given twice, with different values")
        setattr(namespace, self.dest, {**pairs, name: value})


def _parse_dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, such as batch=1, not {text!r}")
    return name, int(size)


def _parse_constant(text: str) -> tuple[str, object]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError, RecursionError):
        if name:
            return name, json.loads(value)
    raise argparse.ArgumentTypeError(
        f"expected INPUT=JSON, such as sr=16000, flag=true or size=[480,640], not {text!r}"
    )


def _parse_input_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, shape = text.rpartition("=")
    shape = shape.strip("[]() ")
    sizes = [size.strip() for size in re.split("[,x]", shape)] if shape else []
    if not name or not all(size.isdecimal() or size in ("?", "-1") for size in sizes):
        raise argparse.ArgumentTypeError(f"expected INPUT=SHAPE, such as x=1,3,224,224, not {text!r}")
    return name, tuple(int(size) if size.isdecimal() else None for size in sizes)
