"""What `--to` asks for: the target that the rules serve, and how far along its route to go."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, get_args

from tmpatch.backends.iree.program import require_iree
from tmpatch.errors import TmpatchError
from tmpatch.rewrite.registry import find_target, target_names
from tmpatch.targets.target import Route, Target

if TYPE_CHECKING:
    from tmpatch.rewrite.registry import Plugin

Backend = Literal["jit", "iree"]
Stop = Literal["patched", "torch"]
"""Places on every route: before stock's passes, and after its ONNX pipeline."""


@dataclass(frozen=True)
class Goal:
    target: Target
    stop: Stop | None = None
    """None for the end of the target's route."""
    is_short: bool = False
    """Whether to try the route's short pipeline first."""

    @property
    def route(self) -> Route:
        return self.target.route

    @property
    def to_torch(self) -> str:
        return self.route.short_to_torch if self.is_short else self.route.to_torch

    def shortened(self, wanted: bool = True) -> Goal:
        """IREE runs a pipeline of its own."""
        return replace(self, is_short=wanted and bool(self.route.short_to_torch) and not self.uses_iree)

    @property
    def name(self) -> str:
        """As results spell it."""
        return self.stop or (self.route.dialect if self._is_default else self.target.name)

    @property
    def stage(self) -> str:
        """The last one before the run."""
        return f"to-{self.stop or self.route.dialect}"

    @property
    def uses_iree(self) -> bool:
        return not self.stop and self.route.dialect == "iree"

    @property
    def backend(self) -> Backend:
        return "iree" if self.uses_iree else "jit"

    @property
    def flags(self) -> list[str]:
        """How a command line asks for it."""
        named = [] if self._is_default else ["--target" if self.stop else "--to", self.target.name]
        return ["--to", self.stop, *named] if self.stop else named

    @property
    def _is_default(self) -> bool:
        return self.target is find_target("linalg")


def require_tools(goal: Goal) -> None:
    if goal.uses_iree:
        require_iree()


def choose_goal(
    to: str | Target | None,
    plugins: Sequence[Plugin] = (),
    *,
    target: str | Target | None = None,
    backend: str = "jit",
    stops: Collection[Stop] = (),
) -> Goal:
    """From a command's arguments. `to` may be one of `stops`, and then `target` says for which back end."""
    if backend not in get_args(Backend):
        raise TmpatchError(f"unknown back end {backend!r}; choose from {', '.join(get_args(Backend))}")
    if stop := next((stop for stop in stops if stop == to), None):
        return Goal(find_target(target, plugins), stop)
    if isinstance(to, str) and to.partition(":")[0] not in (names := target_names(plugins)):
        raise TmpatchError(f"unknown target {to!r}; choose from {', '.join([*stops, *names])}")
    chosen = find_target(to or target or "linalg", plugins)
    if target and find_target(target, plugins) is not chosen:
        raise TmpatchError(f"--to {chosen.name} names the target already; --target goes with --to torch")
    if backend == "iree" and chosen.route.dialect != "iree":
        if chosen not in (find_target(None), find_target("linalg")):
            raise TmpatchError(f"--backend iree means --to iree, so it cannot go with --to {chosen.name}")
        chosen = find_target("iree-cpu")
    return Goal(chosen)
