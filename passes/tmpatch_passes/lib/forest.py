"""Decision trees as tables. Every sample walks every tree at once, one level for each turn of a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tmpatch import InvalidModel, Size, Tensor, ops

MODES = (
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
    "LEAF",
)
MEMBER, LEAF = 6, 7
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# By mode: whether the test holds for a value that is below the threshold, at it, above it, or NaN.
_HOLDS = np.array(
    [
        [1, 1, 0, 0],
        [1, 0, 0, 0],
        [0, 1, 1, 0],
        [0, 0, 1, 0],
        [0, 1, 0, 0],
        [1, 0, 1, 1],
        [0, 1, 0, 0],
        [0, 0, 0, 0],
    ],
    bool,
)


@dataclass
class Forest:
    """Branches and leaves are numbered together. `members` has the set of each BRANCH_MEMBER node, in order."""

    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    nan_is_true: np.ndarray
    members: Sequence[np.ndarray] = field(default_factory=list)

    def leaves(self, x: Tensor) -> Tensor:
        """The leaf that each row of `x` reaches in each tree."""
        successors = self._successors()
        is_member = self.modes == MEMBER
        features = np.where(self.modes == LEAF, 0, self.features)
        ops.require(x.shape[1] > int(features.max()), f"the trees read {features.max() + 1} features")
        thresholds = ops.constant(np.where(is_member, np.nan, self.thresholds), x.dtype)

        def descend(_: Size, node: Tensor) -> list[Tensor]:
            value, threshold = ops.take_along_axis(x, ops.constant(features)[node], 1), thresholds[node]
            side = (value >= threshold).to(ops.I64) + (value > threshold).to(ops.I64)
            if is_member.any():
                sets = ops.constant(_padded([np.zeros(0), *self.members], np.nan), x.dtype)
                own = sets[ops.constant(is_member.cumsum() * is_member)[node]]
                side = side + ops.equal(own, value[..., None]).max(-1).to(ops.I64)
            return [ops.gather(ops.constant(successors), [node, ops.where(ops.isnan(value), 3, side)])]

        start = ops.broadcast_to(ops.constant(self.roots), [x.shape[0], len(self.roots)])
        return ops.for_loop(self._depth(successors), descend, [start])[0]

    def _successors(self) -> np.ndarray:
        count = len(self.modes)
        columns = (self.features, self.thresholds, self.if_true, self.if_false, self.nan_is_true)
        if not len(self.roots) or any(len(column) != count for column in columns):
            raise InvalidModel("it needs a tree, and attributes of its nodes that have one length")
        if self.modes.max() > LEAF or np.count_nonzero(self.modes == MEMBER) != len(self.members):
            raise InvalidModel("the modes of its nodes are unknown, or do not suit the membership values")
        holds, is_leaf = _HOLDS[self.modes], self.modes == LEAF
        holds[:, 3] |= self.nan_is_true.astype(bool)
        successors = np.where(holds, self.if_true[:, None], self.if_false[:, None])
        successors[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        named = np.append(successors, self.roots)
        if named.min() < 0 or named.max() >= count or (self.features[~is_leaf] < 0).any():
            raise InvalidModel("a tree names a node or a feature that does not exist")
        return successors

    def _depth(self, successors: np.ndarray) -> int:
        level = self.roots
        for depth in range(len(self.modes) + 1):
            level = level[self.modes[level] != LEAF]
            if not len(level):
                return depth
            level = np.unique(successors[level])
        raise InvalidModel("one of its trees has a cycle")

    def scores(
        self,
        x: Tensor,
        leaves: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        count: int,
        aggregate: str,
    ) -> Tensor:
        """Leaf `leaves[i]` gives `weights[i]` to target `targets[i]`. A target that gets nothing scores 0."""
        if not len(leaves) == len(targets) == len(weights) or ((targets < 0) | (targets >= count)).any():
            raise InvalidModel(f"each weight of a leaf must be for one of its {count} targets")
        if aggregate not in AGGREGATES:
            raise InvalidModel(f"there is no aggregate_function '{aggregate}'")
        reached, order = self.leaves(x), np.argsort(leaves, kind="stable")
        slots = np.arange(len(order)) - np.searchsorted(leaves[order], leaves[order])
        width = int(slots.max(initial=0)) + 1

        def given(values: np.ndarray, filler: int) -> Tensor:
            table = np.full((len(self.modes), width), filler, values.dtype)
            table[leaves[order], slots] = values[order]
            return ops.constant(table)[reached].reshape([x.shape[0], len(self.roots) * width])

        # Empty slots go to a spare target.
        places, amounts = given(targets, count), given(weights.astype(x.dtype.numpy), 0)
        blank = ops.full([x.shape[0], count + 1], 0, x.dtype)
        if aggregate in ("SUM", "AVERAGE"):
            total = ops.scatter(blank, places, amounts, 1, "add")[:, :count]
            return total / len(self.roots) if aggregate == "AVERAGE" else total
        some = ops.scatter(blank, places, amounts, 1)
        return ops.scatter(some, places, amounts, 1, "min" if aggregate == "MIN" else "max")[:, :count]


def _padded(rows: Sequence[np.ndarray], filler: float) -> np.ndarray:
    width = max(1, *map(len, rows))
    return np.array(
        [np.pad(row.astype(np.float64), (0, width - len(row)), constant_values=filler) for row in rows]
    )
