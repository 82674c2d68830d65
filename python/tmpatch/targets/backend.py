"""How a target's IR is lowered, checked and run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from tmpatch.errors import TmpatchError
from tmpatch.report import printable

if TYPE_CHECKING:
    import numpy as np
    from torch_mlir import ir

Call: TypeAlias = "Callable[[Sequence[np.ndarray]], list[np.ndarray]]"
Load: TypeAlias = "Callable[[Sequence[np.ndarray]], Call]"
"""Makes a module's public function callable, given inputs of about the size that it will get."""


@dataclass(frozen=True)
class Complaint:
    """One error from a back end. `places` are the node names and file positions in its location."""

    message: str
    places: tuple[str, ...] = ()

    def __str__(self) -> str:
        return printable(": ".join([*self.places[:1], self.message]))


class LoweringError(TmpatchError):
    """A back end refused the module."""

    def __init__(self, complaints: list[Complaint]) -> None:
        super().__init__(complaints)
        self.complaints = complaints

    def __str__(self) -> str:
        return str(self.complaints[0])


@dataclass(frozen=True, kw_only=True)
class Backend(ABC):
    """What takes a module on from the rules. Its methods are called in a child process, so they may crash."""

    name: str
    """As in the stage `to-linalg`."""
    to_torch: str
    """Stock's passes from ONNX ops to the torch dialect."""
    short_to_torch: str = ""
    """The same without their inference of shapes, which takes most of the time and which exact types spare."""
    is_partial: bool = False
    """Whether it leaves what it has no lowering for, such as kept nodes, in the torch dialect."""
    has_floats: bool = True
    """If not, it rescales quantised values in fixed point, and so may be one step from the oracle at each op."""

    reads_onnx_ops: ClassVar[bool] = False
    """Whether it takes the patched IR itself, so that `to_torch` does not run first."""
    slowness: ClassVar[float] = 1
    """The time of `build` beside that of a pipeline of stock's. It scales the default timeouts."""
    packages: ClassVar[tuple[str, ...]] = ()
    """Those whose versions belong in a bug report."""
    entry: ClassVar[str | None] = None
    """What its tools call the public function, where they do not take the model's own name."""
    prints_generic_form: ClassVar[bool] = False
    """Whether its text is written in MLIR's generic form."""

    @property
    def takes_kept_nodes(self) -> bool:
        return self.is_partial

    @property
    def runs_on(self) -> str:
        """What runs the code that it builds."""
        return self.name

    def for_verifying(self) -> Backend:
        """This back end, running on the best that is installed."""
        return self

    def portable(self, module: ir.Module, version: str) -> bytes:
        """A module that it has built, in a form that outlasts the dialect's changes. `version` may be empty."""
        raise TmpatchError(f"{self.name} has no portable artifacts; StableHLO has")

    def require_tools(self) -> None:  # noqa: B027
        """Raise `NotInstalled` if something that it needs is missing."""

    def warm_up(self) -> None:  # noqa: B027
        """Load before a fork what every child would otherwise load again."""

    @abstractmethod
    def build(self, module: ir.Module) -> Load:
        """Lower the module in place, or compile it. Raises `LoweringError`."""

    def violations(self, module: ir.Module) -> list[Complaint]:
        """Where a module that it has built breaks the specification of its dialect."""
        return []

    @abstractmethod
    def command(self, path: str) -> list[str]:
        """A command line that does the same to a file of patched IR, without tmpatch."""
