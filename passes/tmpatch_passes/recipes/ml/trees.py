"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from tmpatch.testing import FLOATS, Draw, recipe
from tmpatch_passes.recipes.lib.ml import ML, distinct_floats, post_transform, rows

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def _with_gaps(d: Draw) -> np.ndarray:
    x = rows(d)
    return d.sprinkle(x, [np.nan, 0, 1]) if x.dtype in FLOATS and d.chance(0.3) else x


@recipe("TreeEnsembleClassifier TreeEnsembleRegressor", domain=ML)
def forest(d: Draw) -> None:
    x, classifies = _with_gaps(d), d.op == "TreeEnsembleClassifier"
    count, prefix = (d.integer(2, 4), "class") if classifies else (d.integer(1, 3), "target")
    # A binary classifier is usually stored as the score of one class.
    scored = 1 if classifies and count == 2 else count
    table: dict[str, Any] = defaultdict(list)

    def add(kind: str, **row: Any) -> None:
        for name, value in row.items():
            table[f"{kind}_{name}"].append(value)

    for tree in range(d.integer(1, 3)):
        branches = d.integer(0 if tree else 1, 4)
        for node in range(2 * branches + 1):
            splits = node < branches
            add(
                "nodes",
                treeids=tree,
                nodeids=node,
                featureids=d.integer(0, x.shape[1] - 1),
                values=d.pick(-1.0, 0.0, 0.5, 1.0),
                modes=d.pick(*_MODES) if splits else "LEAF",
                truenodeids=(2 * node + 1) * splits,
                falsenodeids=(2 * node + 2) * splits,
                missing_value_tracks_true=d.pick(0, 1) * splits,
            )
            for target in range(0 if splits else scored):
                add(
                    prefix,
                    treeids=tree,
                    nodeids=node,
                    ids=target,
                    weights=distinct_floats(d, 1, 0.01, 0.4)[0],
                )
    if d.chance(0.3):
        table["nodes_hitrates"] = [1.0] * len(table["nodes_values"])
    if d.has("nodes_values_as_tensor") and x.dtype == np.float64 and d.chance():
        for name in sorted({"nodes_values", "nodes_hitrates", f"{prefix}_weights"} & set(table)):
            table[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(table.pop(name)))
    d.results(
        x,
        outputs=1 + classifies,
        classlabels_int64s=list(range(count)),
        n_targets=count,
        base_values=d.maybe(distinct_floats(d, count), 0 if classifies and count == 2 else 0.5),
        post_transform=post_transform(d) if scored > 1 else None if classifies else d.maybe("PROBIT", 0.3),
        aggregate_function=d.pick(None, "SUM", "AVERAGE", "MIN", "MAX"),
        **table,
    )


@recipe("TreeEnsemble", domain=ML)
def tree_ensemble(d: Draw) -> None:
    x, targets = _with_gaps(d), d.integer(1, 3)
    table: dict[str, Any] = defaultdict(list)
    nodes = leaves = 0
    for _ in range(d.integer(1, 3)):
        branches = d.integer(1, 4)
        table["tree_roots"].append(nodes)
        for node in range(branches):
            for side, child in (("true", 2 * node + 1), ("false", 2 * node + 2)):
                is_leaf = child >= branches
                table[f"nodes_{side}leafs"].append(int(is_leaf))
                table[f"nodes_{side}nodeids"].append(leaves + child - branches if is_leaf else nodes + child)
        nodes, leaves = nodes + branches, leaves + branches + 1
    modes = d.values([nodes], np.uint8, 0, 6)
    x = np.rint(x) if 6 in modes else x  # onnxruntime truncates a value before it looks for it in a set
    members = [value for mode in modes if mode == 6 for value in (d.pick(-1, 0), 1, np.nan)]
    d.node(
        x,
        n_targets=targets,
        nodes_modes=d.tensor(modes),
        nodes_featureids=d.integers(nodes, 0, x.shape[1] - 1),
        nodes_splits=d.tensor(d.values([nodes], np.int64, -1, 1).astype(x.dtype)),
        nodes_missing_value_tracks_true=d.maybe(d.integers(nodes, 0, 1)),
        membership_values=d.tensor(np.array(members, x.dtype)) if members else None,
        leaf_targetids=d.integers(leaves, 0, targets - 1),
        leaf_weights=d.tensor(d.values([leaves], x.dtype)),
        aggregate_function=d.pick(None, 0, 1, 2, 3),
        post_transform=d.pick(None, 0, 3) if targets > 1 else None,  # No oracle is right on 1 and 2.
        **table,
    )
