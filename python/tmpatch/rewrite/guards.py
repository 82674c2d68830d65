"""Places the run-time checks of one function: each once, and those on its inputs' sizes at its start.

There they come before any work, and do not cut the work into stretches that IREE schedules apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.graph import dim, trace
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.node import GUARDED

if TYPE_CHECKING:
    from tmpatch.rewrite.reading import FunctionReader


class Guards:
    def __init__(self, function: ir.Operation, reader: FunctionReader) -> None:
        self._function, self._reader = function, reader
        for block in function.regions[0].blocks:
            for argument in block.arguments:
                reader.fact(argument)
        self._after_inputs = dim.now()
        self._checked: set[dim.Dim] = set()
        self._at_start: list[trace.Op] = []

    def sift(self, op: ir.Operation, block: trace.Block) -> Sequence[trace.Op]:
        """Take from the trace of `op` the checks that it need not make itself. Returns the others."""
        own = [made for made in block.ops if made.condition is not None]
        if not own:
            return own
        always_runs = op.parent == self._function and len(self._function.regions[0].blocks) == 1
        for check in own:
            assert check.condition is not None
            if check.condition in self._checked:
                block.ops.remove(check)
            elif always_runs:
                self._checked.add(check.condition)
                if check.condition.born < self._after_inputs:
                    self._at_start.append(check)
                    dim.learn(check.condition)
                    block.ops.remove(check)
        return [made for made in block.ops if made.condition is not None]

    def at_start(self, with_named_dims: bool) -> list[trace.Op]:
        with trace.scope(ir.Location.unknown()) as block:
            if with_named_dims and GUARDED not in self._function.attributes:
                for own, named, message in self._reader.namesakes:
                    aten.require(dim.equal(own, named), message)
                if block.ops:
                    self._function.attributes[GUARDED] = ir.UnitAttr.get()
            for check in self._at_start:
                block.location = check.location
                holds = aten.scalar_op("Bool.int", check.condition, type=aten.BOOL)
                trace.record(check.name, [holds], [], check.attributes)
        return block.ops


def require_sizes(inputs: Sequence[object], results: Sequence[object]) -> None:
    """A size that a rule has worked out must not be negative, as it is for a window larger than its input."""
    new = {n for x in results if isinstance(x, Tensor) for n in x.shape if isinstance(n, dim.Dim)}
    if new:
        new.difference_update(n for x in inputs if isinstance(x, Tensor) for n in x.shape)
        for x in results:
            for axis, size in enumerate(x.shape if isinstance(x, Tensor) else ()):
                if size in new and isinstance(holds := dim.plain(size) >= 0, dim.Dim):
                    aten.require(holds, f"axis {axis} of its result would have a negative size")
