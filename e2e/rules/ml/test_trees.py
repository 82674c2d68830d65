"""The tree ensembles of ai.onnx.ml."""

import numpy as np
import pytest

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn, floats
from e2e.values import NAN, f32

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

ROWS = floats(12, 2)


def ml_case(op, x=ROWS, **options):
    batch = {0: ["n", *x.shape[1:]]}
    return case(op, x, domain="ai.onnx.ml", opset=3, dynamic=batch, oracle="onnxruntime", **options)


def reals(count, low=-1.0, high=1.0):
    return (low + (floats(count) + 1) / 2 * (high - low)).tolist()


def forest(prefix, scores, low=0.01):
    """A tree of two levels and a stump. NaN takes the true side at the first root only."""
    leaves = [(0, 2), (0, 3), (0, 4), (1, 1), (1, 2)]
    rows = [(tree, leaf, score) for tree, leaf in leaves for score in range(scores)]
    return {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
        "nodes_featureids": [0, 1, 0, 0, 0, 1, 0, 0],
        "nodes_values": [0.25, -0.25, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
        **dict(zip([f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids"], zip(*rows))),
        f"{prefix}_weights": reals(len(rows), low, 0.45),
    }


def test_drawn_forms():
    ops = "TreeEnsembleClassifier TreeEnsembleRegressor TreeEnsemble"
    assert_all_match(drawn([f"ai.onnx.ml.{op}" for op in ops.split()], 2))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_classifiers_of_three_classes(transform):
    def classifier(op, **options):
        return ml_case(op, outputs=2, post_transform=transform, **options)

    assert_all_match(
        [classifier("TreeEnsembleClassifier", classlabels_int64s=[4, 7, 9], **forest("class", 3))]
    )


# With PROBIT, onnxruntime writes only one of a binary forest's two scores.
@pytest.mark.parametrize("transform", [name for name in TRANSFORMS if name != "PROBIT"])
def test_binary_forests_of_probabilities_and_of_margins(transform):
    options = {"outputs": 2, "post_transform": transform, "classlabels_int64s": [0, 1]}
    assert_all_match(
        ml_case("TreeEnsembleClassifier", **options, **forest("class", 1, low)) for low in (0.01, -0.4)
    )


def test_each_aggregate_with_nan_and_values_at_a_threshold():
    x = np.concatenate([ROWS, f32([NAN, 0], [0, NAN], [0.25, -0.25], [1, 0.5])])
    assert_all_match(
        ml_case(
            "TreeEnsembleRegressor",
            x,
            n_targets=2,
            aggregate_function=aggregate,
            base_values=[1.0, -1.0],
            **forest("target", 2),
        )
        for aggregate in ("SUM", "AVERAGE", "MIN", "MAX")
    )


def test_a_class_that_no_leaf_scored_does_not_win():
    table = forest("class", 1) | {"class_ids": [1, 2, 1, 2, 1], "class_weights": reals(5, -0.9, -0.1)}
    assert_all_match([ml_case("TreeEnsembleClassifier", outputs=2, classlabels_int64s=[3, 7, 9], **table)])
