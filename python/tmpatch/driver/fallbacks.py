"""The targets that `compile` falls back on, where a build fails or goes wrong."""

from __future__ import annotations

from collections.abc import Collection

from tmpatch.rewrite.registry import find_target
from tmpatch.targets.options import SEPARATOR
from tmpatch.targets.target import Target

_APART, _EVERY_NODE = "apart", "all"
_WITHOUT_KERNELS = {"iree-cpu": "iree"}
"""A target of the user's is never exchanged for another."""


def fallbacks(target: Target, nodes: Collection[str]) -> list[tuple[Target, str]]:
    """Each fuses less than the one before, first round the `nodes` at fault. Each comes with its description."""
    if _APART not in target.options:
        return []

    def apart(base: Target, names: Collection[str]) -> Target:
        shared = {name: value for name, value in target.options.items() if name in base.options}
        return base.derive(base.name, options=shared | {_APART: (*target.options[_APART], *names)})

    found = [(apart(target, nodes), f"no fusion round {', '.join(map(repr, nodes))}")] if nodes else []
    found.append((apart(target, [_EVERY_NODE]), "no fusion"))
    if plainer := _WITHOUT_KERNELS.get(target.name.partition(SEPARATOR)[0]):
        found.append((apart(find_target(plainer), nodes), f"the target {plainer}"))
        found.append((apart(find_target(plainer), [_EVERY_NODE]), f"the target {plainer}, and no fusion"))
    return found
