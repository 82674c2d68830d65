"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.forest import AGGREGATES, LEAF, MODES, Forest
from tmpatch_passes.lib.scores import (
    DOMAIN,
    TRANSFORMS,
    as_rows,
    both_classes,
    class_labels,
    transformed,
)

rules = RuleSet("decompose-onnx-ml-trees", "Tree ensembles", DOMAIN)


def _integers(values: Sequence[int] | None) -> np.ndarray:
    return np.array(values or [], np.int64)


def _reals(table: Mapping[str, Any], name: str) -> np.ndarray:
    tensor = table.get(f"{name}_as_tensor")
    return np.array(table.get(name) or [], np.float32) if tensor is None else tensor.numpy().reshape(-1)


def _legacy_scores(x: Tensor, table: Mapping[str, Any], prefix: str, count: int, aggregate: str) -> Tensor:
    """The ops before TreeEnsemble name a node by its tree and its id, and a tree's first node is its root."""
    trees, modes = table.get("nodes_treeids") or [], table.get("nodes_modes") or []
    number = {key: place for place, key in enumerate(zip(trees, table.get("nodes_nodeids") or []))}
    if len(number) != len(trees) or not set(modes) <= set(MODES):
        raise InvalidModel("each of its nodes needs an id of its own, and a known mode")

    def numbered(trees: Sequence[int] | None, ids: Sequence[int] | None) -> np.ndarray:
        return _integers([number.get(key, -1) for key in zip(trees or [], ids or [])])

    forest = Forest(
        roots=np.unique(_integers(trees), return_index=True)[1],
        modes=_integers(list(map(MODES.index, modes))),
        features=_integers(table.get("nodes_featureids")),
        thresholds=_reals(table, "nodes_values"),
        if_true=numbered(trees, table.get("nodes_truenodeids")),
        if_false=numbered(trees, table.get("nodes_falsenodeids")),
        nan_is_true=_integers(table.get("nodes_missing_value_tracks_true") or [0] * len(trees)),
    )
    leaves = numbered(table.get(f"{prefix}_treeids"), table.get(f"{prefix}_nodeids"))
    if (leaves < 0).any():
        raise InvalidModel("a weight is for a leaf that does not exist")
    x = as_rows(x, ops.F64 if x.dtype is ops.F64 or forest.thresholds.dtype == np.float64 else ops.F32)
    weights = _reals(table, f"{prefix}_weights")
    return forest.scores(x, leaves, _integers(table.get(f"{prefix}_ids")), weights, count, aggregate)


def _with_base(scores: Tensor, table: Mapping[str, Any]) -> Tensor:
    base = _reals(table, "base_values")
    if len(base) not in (0, 1, scores.shape[1]):
        raise InvalidModel(f"it has {len(base)} base values for {scores.shape[1]} scores")
    return scores + ops.constant(base, scores.dtype) if len(base) else scores


@rules.rule("TreeEnsembleRegressor", (1, 3, 5))
def tree_ensemble_regressor(
    x: Tensor, *, aggregate_function: str, n_targets: int | None, post_transform: str, **table: Any
) -> Tensor:
    scores = _legacy_scores(x, table, "target", n_targets or 1, aggregate_function)
    return transformed(_with_base(scores, table), post_transform).to(ops.F32)


def _among_the_scored(x: Tensor, table: Mapping[str, Any], scores: Tensor) -> Tensor:
    """As in onnxruntime, a class without a base value can win only if a leaf that was reached has a weight for it."""
    classes, count = table.get("class_ids") or [], scores.shape[1]
    assert isinstance(count, int)
    leaves = Counter(
        tree for tree, mode in zip(table["nodes_treeids"], table["nodes_modes"]) if mode == "LEAF"
    )
    weighted = set(zip(table.get("class_treeids") or [], table.get("class_nodeids") or [], classes))
    votes = Counter((tree, each) for tree, _, each in weighted)
    always_scored = {each for (tree, each), total in votes.items() if total == leaves[tree]}
    if len(always_scored) == count or len(_reals(table, "base_values")):
        return scores
    ones = {**table, "class_weights": [1.0] * len(classes), "class_weights_as_tensor": None}
    return ops.where(_legacy_scores(x, ones, "class", count, "SUM") > 0, scores, -math.inf)


@rules.rule("TreeEnsembleClassifier", (1, 3, 5))
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
    post_transform: str,
    **table: Any,
) -> list[Tensor]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    scores = _legacy_scores(x, table, "class", len(labels), "SUM")
    scored = set(table.get("class_ids") or ())
    if len(labels) != 2 or len(scored) != 1:
        scores = _with_base(scores, table)
        best = ops.argmax(_among_the_scored(x, table, scores), 1)
        return [ops.constant(labels)[best], transformed(scores, post_transform).to(ops.F32)]

    # Exporters store one score for two classes: a probability if no weight is negative, and else a margin.
    (column,), bases = scored, len(_reals(table, "base_values"))
    if bases > 1 - column:
        raise Unsupported(
            "ONNX does not say how these base values apply to a binary classifier with one score"
        )
    is_probability = bool((_reals(table, "class_weights") >= 0).all())
    score = _with_base(scores[:, column : column + 1], table)
    label = ops.constant(labels)[(score[:, 0] > (0.5 if is_probability else 0)).to(ops.I64)]
    scores = (
        transformed(scores, post_transform) if column else both_classes(score, post_transform, is_probability)
    )
    return [label, scores.to(ops.F32)]


@rules.rule("TreeEnsemble", 5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    leaf_targetids: list[int],
    leaf_weights: Tensor,
    membership_values: Tensor | None,
    n_targets: int | None,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_hitrates: Tensor | None,
    nodes_missing_value_tracks_true: list[int] | None,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    post_transform: int,
    tree_roots: list[int],
) -> Tensor:
    branches, leaves = len(nodes_featureids), len(leaf_targetids)
    if aggregate_function not in range(len(AGGREGATES)) or post_transform not in range(len(TRANSFORMS)):
        raise InvalidModel("its aggregate_function or post_transform is unknown")
    members = np.zeros(0) if membership_values is None else membership_values.numpy().reshape(-1)
    sets = [
        part[part == part] for part in np.split(members, np.flatnonzero(members != members) + 1) if len(part)
    ]

    def with_leaves(column: Any, filler: int = 0) -> np.ndarray:
        return np.append(column, np.full(leaves, filler))

    def children(ids: list[int], is_leaf: list[int]) -> np.ndarray:
        return with_leaves(_integers([child + branches * bool(flag) for child, flag in zip(ids, is_leaf)]))

    forest = Forest(
        roots=_integers(tree_roots),
        modes=with_leaves(nodes_modes.numpy(), LEAF),
        features=with_leaves(_integers(nodes_featureids)),
        thresholds=with_leaves(nodes_splits.numpy()),
        if_true=children(nodes_truenodeids, nodes_trueleafs),
        if_false=children(nodes_falsenodeids, nodes_falseleafs),
        nan_is_true=with_leaves(nodes_missing_value_tracks_true or [0] * branches),
        members=sets,
    )
    scores = forest.scores(
        as_rows(x, x.dtype.accumulator),
        np.arange(leaves) + branches,
        _integers(leaf_targetids),
        leaf_weights.numpy().reshape(-1),
        n_targets or max(leaf_targetids, default=0) + 1,
        AGGREGATES[aggregate_function],
    )
    return transformed(scores, TRANSFORMS[post_transform])
