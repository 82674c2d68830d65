"""Finds rules: in installed packs, ours like anyone's, and in the user's files."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType

from tmpatch.errors import TmpatchError
from tmpatch.rewrite.rule import Rule, RuleSet

ENTRY_POINT_GROUP = "tmpatch.rules"
WHOLE_PACK = "tmpatch"


def all_rules(extra: Iterable[Rule | RuleSet] = ()) -> list[Rule]:
    """Every rule, in the order in which they are offered a node: the user's, other packs', then ours."""
    return [*_collect(extra), *_installed()]


def pass_summaries(extra: Iterable[Rule | RuleSet] = ()) -> dict[str, str]:
    return {rule.flag: rule.summary for rule in all_rules(extra)}


def load_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """Run a Python file, and return the rules and rule sets that it names at its top level."""
    path = Path(path)
    module = ModuleType(f"_tmpatch_rules_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise TmpatchError(f"cannot load rules from {path}: {describe_exception(error)}") from error
    rules = list(_collect(module))
    if not rules:
        raise TmpatchError(f"{path} defines no rules; decorate a function with @tmpatch.rule")
    return rules


def describe_exception(error: BaseException) -> str:
    """One line for a fault in someone's code, with the last place outside tmpatch's own."""
    package = str(Path(__file__).parents[1]) + os.sep
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(package)]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


@functools.cache
def _installed() -> tuple[Rule, ...]:
    entries = metadata.entry_points(group=ENTRY_POINT_GROUP)
    rules: list[Rule] = []
    for entry in sorted(entries, key=lambda entry: (entry.module == "tmpatch_passes", entry.name)):
        try:
            rules += _collect(entry.load())
        except Exception as error:
            raise TmpatchError(f"cannot load the pack {entry.value}: {describe_exception(error)}") from error
    return tuple(rules)


def _collect(source: object) -> Iterator[Rule]:
    if isinstance(source, Rule):
        yield source
    elif isinstance(source, ModuleType):
        yield from _collect([value for value in vars(source).values() if isinstance(value, Rule | RuleSet)])
    elif isinstance(source, Iterable) and not isinstance(source, str):
        for element in source:
            yield from _collect(element)
    else:
        raise TmpatchError(f"{source!r} is not a rule; decorate a function with @tmpatch.rule")
