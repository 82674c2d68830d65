"""The passes of `tmpatch-opt`: from textual pipelines to steps that are ours or stock's."""

from __future__ import annotations

import difflib
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tmpatch.driver.goal import short_pipeline
from tmpatch.errors import TmpatchError
from tmpatch.opt.pass_options import PassOptions, parse_options, split_outside_brackets
from tmpatch.private_apis import torch_mlir_opt_path
from tmpatch.rewrite.registry import WHOLE_PACK, find_target, pass_summaries

if TYPE_CHECKING:
    from tmpatch.rewrite.registry import Plugin

SHORT_PIPELINE = "tmpatch-to-torch"
_NESTED = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class Step:
    name: str
    stock: PassManager | None = None
    """None for one of our flags."""
    options: PassOptions = field(default_factory=PassOptions)


def plan_steps(
    pipelines: Sequence[str], common: PassOptions, rules: Sequence[Plugin], context: ir.Context
) -> list[Step]:
    steps = []
    for pipeline in pipelines:
        for element in split_outside_brackets(pipeline, ","):
            root = _NESTED.fullmatch(element)
            body = root[2] if root and root[1] in ("builtin.module", "any") else element
            steps += [_step(text, anchors, common, rules, context) for text, anchors in _flatten(body, ())]
    if common != PassOptions() and all(step.stock for step in steps):
        raise TmpatchError("--target, --keep and --expand need one of tmpatch's passes, such as --tmpatch")
    return steps


def list_passes(rules: Sequence[Plugin]) -> str:
    ours = {
        WHOLE_PACK: "Every rule, to a fixed point.",
        SHORT_PIPELINE: "After --tmpatch: stock's passes to the torch dialect, without its slow shape inference.",
    } | pass_summaries(rules)
    sections = []
    for title, passes in (("tmpatch passes", ours), ("torch-mlir passes and pipelines", _stock_passes())):
        width = max(map(len, passes), default=0)
        sections.append("\n".join([f"{title}:", *(f"  --{flag:{width}}  {passes[flag]}" for flag in passes)]))
    return "\n\n".join(sections)


def _stock_passes() -> dict[str, str]:
    """The bindings cannot list passes, but the tool that ships beside them can."""
    tool = torch_mlir_opt_path()
    try:
        text = subprocess.run([tool, "--help"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return {}
    return dict(re.findall(r"^ {6}--(\S+) +- +(.*)$", text, re.MULTILINE))


def _flatten(pipeline: str, anchors: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each pass, with the ops that it is nested under."""
    for element in split_outside_brackets(pipeline, ","):
        if nested := _NESTED.fullmatch(element):
            yield from _flatten(nested[2], (*anchors, nested[1]))
        else:
            yield element, anchors


def _step(
    text: str, anchors: tuple[str, ...], common: PassOptions, rules: Sequence[Plugin], context: ir.Context
) -> Step:
    name = text.partition("{")[0].strip()
    if name == SHORT_PIPELINE:
        options = parse_options(
            name, text.removeprefix(name).strip()[1:-1], PassOptions(target=common.target)
        )
        if options.keep or options.expand:
            raise TmpatchError(f"--{name} has only the option target")
        return Step(name, _parse_stock(short_pipeline(find_target(options.target, rules)), (), context))
    if name != WHOLE_PACK:
        try:
            return Step(name, _parse_stock(text, anchors, context))
        except ValueError as error:
            if "does not refer to a registered pass" not in str(error):
                cause = str(error).strip().partition("\n")[0].rpartition(": ")[2]
                raise TmpatchError(f"cannot run --{name}: {cause}") from None
        if name not in (ours := pass_summaries(rules)):
            close = difflib.get_close_matches(name, [WHOLE_PACK, *ours, *_stock_passes()], n=1)
            hint = f"did you mean --{close[0]}?" if close else "see --help and --list-passes"
            raise TmpatchError(f"unknown flag or pass --{name}; {hint}")
    braced = text.removeprefix(name).strip()
    if braced and not braced.endswith("}"):
        raise TmpatchError(f"unexpected text after the options of --{name}: {text!r}")
    options = parse_options(name, braced[1:-1], common)
    find_target(options.target, rules)
    return Step(name, options=options)


def _parse_stock(text: str, anchors: tuple[str, ...], context: ir.Context) -> PassManager:
    nested = "".join(f"{anchor}(" for anchor in anchors) + text + ")" * len(anchors)
    try:
        return PassManager.parse(f"builtin.module({nested})", context)
    except ValueError as error:
        # mlir-opt nests a function pass by itself, but the bindings only say what it needs.
        needed = re.search(r"restricted to '([\w.]+)'", str(error))
        if anchors or not needed:
            raise
        return _parse_stock(text, (needed[1],), context)
