"""Slopes by finite differences, each with how far it can be trusted."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tmpatch.graph.arrays import to_array
from tmpatch.importer.walk import reads
from tmpatch.testing.oracles import RUNNERS, OracleError
from tmpatch.testing.precise import F32, F64, Oracle, PreciseRun, Values

# As a share of a tensor's typical size. Each balances rounding against curvature.
_STEPS = {F64: 1e-6, F32: 4e-3}
_ROUNDINGS = 4
"""How many units in the last place a result may be off."""


@dataclass(frozen=True)
class Slope:
    value: float
    doubt: float
    """The true slope lies this near. At a kink it is large, and it is infinite where there is no answer."""


def nodes_behind(
    names: Collection[str], nodes: Sequence[onnx.NodeProto], ends: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """Those that give these values from the `ends`, in their order."""
    needed, found = set(names).difference(ends), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            found.append(node)
            needed.update(name for name in reads(node) if name not in ends)
    return found[::-1]


class Differences:
    """Of the sum of the value `y`, around the `given` values. Those may be any in the graph."""

    def __init__(
        self,
        model: onnx.ModelProto,
        y: str,
        given: Values,
        variables: Collection[str],
        oracles: Sequence[Oracle] = tuple(RUNNERS.values()),
    ) -> None:
        nodes = nodes_behind([y], model.graph.node, given)
        needed = {y, *(name for node in nodes for name in reads(node))}
        constants = {t.name: to_array(t) for t in model.graph.initializer if t.name in needed}
        self.run, self._y = PreciseRun(model, nodes, constants | dict(given), variables, oracles), y
        self.precision = F32 if self.run.in_float32 else F64

    def along(self, name: str, direction: np.ndarray) -> Slope:
        """`direction` has the variable's shape, and elements of at most 1."""
        x = self.run.values[name]
        moved = np.abs(x[(direction != 0) & np.isfinite(x)])
        size = float(np.sqrt(np.mean(moved**2))) if moved.size else 0.0
        step = _STEPS[self.precision] * float(np.clip(size, 0.1, 1 if self.precision is F32 else np.inf))
        with contextlib.suppress(OracleError, ValueError), np.errstate(all="ignore"):
            slope = self._central(name, direction, step)
            if self.precision is F32:  # What a second step changes shows the rounding inside the nodes.
                other = self._central(name, direction, step * 0.6)
                slope = Slope(slope.value, max(slope.doubt, other.doubt) + 2 * abs(slope.value - other.value))
            if np.isfinite([slope.value, slope.doubt]).all():
                return slope
        return Slope(0.0, np.inf)

    def of_element(self, name: str, index: int) -> Slope:
        direction = np.zeros(self.run.values[name].shape)
        direction.flat[index] = 1
        return self.along(name, direction)

    def _central(self, name: str, direction: np.ndarray, step: float) -> Slope:
        x, y = self.run.values[name], self.run.values[self._y]
        after, before = (self.run.again(name, np.asarray(x + h * direction))[self._y] for h in (step, -step))
        if not np.shape(after) == np.shape(before) == np.shape(y):
            raise ValueError("the variable decides a shape")
        right, left = float(np.sum(after - y)) / step, float(np.sum(y - before)) / step
        rounding = _ROUNDINGS * float(np.finfo(self.precision).eps) * float(np.linalg.norm(np.ravel(y)))
        return Slope((left + right) / 2, abs(left - right) / 2 + rounding / step)
