"""What `--to` asks for: the target that the rules serve, the back end, and how far to go."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import lower_to_torch, opt_command, require_none_kept
from tmpatch.driver.options import Options, Stop
from tmpatch.errors import TmpatchError
from tmpatch.rewrite.registry import find_target, target_names
from tmpatch.targets.backend import Backend, Load
from tmpatch.targets.target import Target

_DEFAULT_BACKEND = "linalg"
"""Where no target is named, since it needs nothing beside torch-mlir."""


@dataclass(frozen=True)
class Goal:
    target: Target
    backend: Backend
    stop: Stop | None = None
    """None to go through the back end."""
    is_named: bool = True
    """Whether the user chose the target."""
    is_short: bool = False
    """Whether to try the short pipeline first."""

    @property
    def name(self) -> str:
        """As results spell it."""
        return self.stop or (self.target.name if self.is_named else self.backend.name)

    @property
    def stage(self) -> str:
        """The last one before the run."""
        return f"to-{self.stop or self.backend.name}"

    @property
    def flags(self) -> list[str]:
        """How a command line asks for it."""
        named = ["--target" if self.stop else "--to", self.target.name] if self.is_named else []
        return ["--to", self.stop, *named] if self.stop else named

    @property
    def to_torch(self) -> str:
        return self.backend.short_to_torch if self.is_short else self.backend.to_torch

    @property
    def passes_torch(self) -> bool:
        """Whether the installed torch-mlir converts the ONNX ops on the way."""
        return self.stop == "torch" if self.stop else not self.backend.reads_onnx_ops

    def shortened(self, wanted: bool) -> Goal:
        return replace(self, is_short=wanted and self.passes_torch and bool(self.backend.short_to_torch))

    def require_tools(self) -> None:
        if not self.stop:
            self.backend.require_tools()

    def seconds_for(self, op_count: int, asked: float | None) -> float:
        """How long a stage may take before it counts as hung: some fifty times the usual."""
        return asked or (20 + op_count / 10) * (1 if self.stop else self.backend.slowness)

    def command(self, path: str) -> list[str]:
        """Takes a file of patched IR there, without tmpatch."""
        return opt_command(path, self.backend.to_torch) if self.stop else self.backend.command(path)

    def reach(self, module: ir.Module, on_stage: Callable[[str], None] = lambda stage: None) -> Load | None:
        """Take patched IR there, or raise `LoweringError`. It may also crash or hang, so call it in a child."""
        if self.passes_torch:
            on_stage("to-torch")
            lower_to_torch(module, self.to_torch)
        if self.stop:
            return None
        on_stage(self.stage)
        require_none_kept(module, self.backend)
        return self.backend.build(module)


def choose_goal(options: Options, stops: Collection[Stop] = ()) -> Goal:
    """`to` may be one of the `stops`, and then `target` says for which back end."""
    to, plugins = options.to, options.rules
    stop = next((stop for stop in stops if stop == to), None)
    if not stop and isinstance(to, str) and to.partition(":")[0] not in (names := target_names(plugins)):
        raise TmpatchError(f"unknown target {to!r}; choose from {', '.join([*stops, *names])}")
    target, is_named = find_target(options.served, plugins), options.served is not None
    if options.target and find_target(options.target, plugins) is not target:
        raise TmpatchError(f"--to {target.name} names the target already; --target goes with --to torch")
    backend = (target if is_named else find_target(_DEFAULT_BACKEND)).backend
    return Goal(target, backend, stop, is_named).shortened(not (options.full_pipeline or options.stock))


def short_pipeline(target: str | Target | None = None) -> str:
    """Stock's passes from patched IR to the torch dialect, to go inside `builtin.module(...)`.

    It does the job of `torch-onnx-to-torch-backend-pipeline` without inferring shapes, which tmpatch has done.
    """
    backend = find_target(target).backend
    return backend.short_to_torch or backend.to_torch
