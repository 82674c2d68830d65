"""Finds rules and targets: in installed packs, ours like anyone's, and in the user's files."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from tmpatch.errors import TmpatchError, describe_exception
from tmpatch.rewrite.patterns.pattern import Pattern
from tmpatch.rewrite.rule import Rule, RuleSet
from tmpatch.targets.options import SEPARATOR, with_options
from tmpatch.targets.target import DEFAULT_TARGET, Target

_RULES_GROUP = "tmpatch.rules"
_TARGETS_GROUP = "tmpatch.targets"
WHOLE_PACK = "tmpatch"
PLUGIN_PREFIX = "_tmpatch_rules_"
"""Of the name of the module that a user's file becomes."""

_BUILT_IN = "tmpatch_passes"

Plugin = Rule | RuleSet | Pattern | Target | ModuleType
"""What a user can add. A module stands for the others that it names at its top level."""


def all_rules(extra: Iterable[Plugin] = ()) -> list[Rule]:
    """Every rule, in the order in which they are offered a node: the user's, other packs', then ours."""
    return [each for each in (*_collect(extra), *_installed()) if isinstance(each, Rule)]


def all_patterns(extra: Iterable[Plugin] = ()) -> list[Pattern]:
    return [each for each in (*_collect(extra), *_installed()) if isinstance(each, Pattern)]


def chosen_patterns(target: Target, flags: Collection[str], extra: Iterable[Plugin] = ()) -> list[Pattern]:
    """The user's come first, then the target's. Without the whole pack, only those run whose flags are named."""
    is_whole = WHOLE_PACK in flags
    own = [each for each in all_patterns(extra) if each.flag in flags or (is_whole and not each.is_optional)]
    return list(dict.fromkeys([*own, *(each for each in target.patterns if is_whole or each.flag in flags)]))


def pass_summaries(extra: Iterable[Plugin] = ()) -> dict[str, str]:
    plugins = list(extra)
    flagged: list[Rule | Pattern] = [*all_rules(plugins), *reversed(all_patterns(plugins))]
    return {each.flag: each.summary for each in flagged}


def is_built_in(thing: Rule | Target) -> bool:
    if isinstance(thing, Rule):
        return thing.function.__module__.partition(".")[0] == _BUILT_IN
    return installed_name(thing) is not None and _installed_targets()[thing.name].module.startswith(_BUILT_IN)


def find_target(target: str | Target | None, extra: Iterable[Plugin] = ()) -> Target:
    """The target of this name: the user's, else an installed one. Only that one's package is loaded.

    Options may follow the name, as in `tosa:unroll-limit=2000`.
    """
    if isinstance(target, Target):
        return target
    name, plugins = DEFAULT_TARGET if target is None else target, list(extra)
    for each in _collect(plugins):
        if isinstance(each, Target) and each.name == name:
            return each
    if isinstance(name, str) and SEPARATOR in name:
        return with_options(find_target(name.partition(SEPARATOR)[0], plugins), name)
    if not isinstance(name, str) or name not in _installed_targets():
        raise TmpatchError(f"unknown target {name!r}; choose from {', '.join(target_names(plugins))}")
    found = _load(_installed_targets()[name])
    if not isinstance(found, Target):
        raise TmpatchError(f"the entry point {_installed_targets()[name].value} is not a target")
    return found


def installed_name(target: Target) -> str | None:
    """The name that finds this very target in any process."""
    return target.name if target.name in _installed_targets() and find_target(target.name) is target else None


def target_names(extra: Iterable[Plugin] = ()) -> list[str]:
    return sorted(
        {*_installed_targets(), *(each.name for each in _collect(extra) if isinstance(each, Target))}
    )


def plugin_modules(extra: Iterable[Plugin]) -> list[ModuleType]:
    """The files and modules among the user's plug-ins, and those that their rules were written in."""
    plugins = list(extra)
    homes = (
        sys.modules.get(each.function.__module__)
        for each in _collect(plugins)
        if not isinstance(each, Target)
    )
    return list(dict.fromkeys(each for each in (*plugins, *homes) if isinstance(each, ModuleType)))


def load_rules(path: str | os.PathLike[str]) -> list[Plugin]:
    """Run a Python file, and return it as a plug-in. It must define a rule, a target or a sweep's recipe."""
    path = Path(path)
    module = ModuleType(PLUGIN_PREFIX + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise TmpatchError(f"cannot load rules from {path}: {describe_exception(error)}") from error
    if not any(type(value).__module__.startswith("tmpatch.") for value in vars(module).values()):
        raise TmpatchError(
            f"{path} defines no rules, patterns or targets; decorate a function with @tmpatch.rule"
        )
    return [module]


@functools.cache
def _installed() -> tuple[Rule | Pattern | Target, ...]:
    entries = sorted(metadata.entry_points(group=_RULES_GROUP), key=lambda e: (e.module == _BUILT_IN, e.name))
    return tuple(_collect(list(map(_load, entries))))


@functools.cache
def _installed_targets() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=_TARGETS_GROUP)}


def _load(entry: metadata.EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        raise TmpatchError(f"cannot load the pack {entry.value}: {describe_exception(error)}") from error


def _collect(source: object) -> Iterator[Rule | Pattern | Target]:
    if isinstance(source, Rule | Pattern | Target):
        yield source
    elif isinstance(source, ModuleType):
        yield from _collect(
            [x for x in vars(source).values() if isinstance(x, Rule | RuleSet | Pattern | Target)]
        )
    elif isinstance(source, Iterable) and not isinstance(source, str):
        for element in source:
            yield from _collect(element)
    else:
        raise TmpatchError(f"{source!r} is not a rule; decorate a function with @tmpatch.rule")
