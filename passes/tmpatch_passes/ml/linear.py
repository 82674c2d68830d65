"""Linear models and support vector machines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.scores import (
    DOMAIN,
    as_rows,
    both_classes,
    class_labels,
    matrix,
    transformed,
)

rules = RuleSet("decompose-onnx-ml-linear", "Linear models and support vector machines", DOMAIN)

_COUPLING_ROUNDS = 100


def _affine(x: Tensor, weights: np.ndarray, offsets: Sequence[float] | None = None) -> Tensor:
    if offsets and len(offsets) not in (1, len(weights)):
        raise InvalidModel(f"it has {len(offsets)} offsets for {len(weights)} scores")
    y = ops.with_shape(x, [x.shape[0], weights.shape[1]]) @ ops.constant(weights.T)
    return y + ops.constant(offsets) if offsets else y


def _kernel(x: Tensor, vectors: np.ndarray, kind: str, parameters: Sequence[float] | None) -> Tensor:
    gamma, offset, degree = [*(parameters or ()), 0.0, 0.0, 0.0][:3]
    if kind == "RBF":
        # Expanding the square into products would cancel digits.
        gaps = x[:, None, :] - ops.constant(vectors)
        return ops.exp(-gamma * (gaps * gaps).sum(2))
    products = _affine(x, vectors)
    if kind == "POLY":
        return (gamma * products + offset) ** degree
    if kind == "SIGMOID":
        return ops.tanh(gamma * products + offset)
    if kind != "LINEAR":
        raise InvalidModel(f"there is no kernel '{kind}'")
    return products


@rules.rule("LinearRegressor", 1)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: list[float] | None,
    intercepts: list[float] | None,
    post_transform: str,
    targets: int,
) -> Tensor:
    return transformed(
        _affine(as_rows(x), matrix(coefficients, targets, "coefficients"), intercepts), post_transform
    )


@rules.rule("LinearClassifier", 1)
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float],
    intercepts: list[float] | None,
    multi_class: int,
    post_transform: str,
) -> list[Tensor]:
    """`multi_class` tells how the model was trained, and changes nothing."""
    labels, x = class_labels(classlabels_ints, classlabels_strings), as_rows(x)
    count = len(intercepts) if intercepts else 1 if x.shape[1] == len(coefficients) else len(labels)
    if len(labels) != max(count, 2):
        raise InvalidModel(f"it has {len(labels)} class labels for {count} scores")
    scores = _affine(x, matrix(coefficients, count, "coefficients"), intercepts)
    if count == 1:
        return [
            ops.constant(labels)[(scores[:, 0] > 0).to(ops.I64)],
            both_classes(scores, post_transform, True),
        ]
    return [ops.constant(labels)[ops.argmax(scores, 1)], transformed(scores, post_transform)]


@rules.rule("SVMRegressor", 1)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    rho: list[float] | None,
    support_vectors: list[float] | None,
) -> Tensor:
    x = as_rows(x)
    if n_supports > 0:
        x = _kernel(x, matrix(support_vectors, n_supports, "support vectors"), kernel_type, kernel_params)
    y = _affine(x, matrix(coefficients, 1, "coefficients"), rho and rho[:1])
    return (y > 0).to(ops.F32) * 2 - 1 if one_class else transformed(y, post_transform)


def _coupled(wins: Tensor) -> Tensor:
    """Class probabilities from those of pairs, by the second method of Wu, Lin and Weng (2004).

    `wins[n, i, j]` is the chance that class i beats j. Each sample stops where libsvm's iteration would.
    """
    rows, count, _ = wins.shape
    assert isinstance(count, int)
    losses, identity = wins.transpose([0, 2, 1]), ops.constant(np.eye(count, dtype=np.float32))
    q = identity * (losses * losses).sum(2, keepdims=True) - wins * losses

    def gaps(p: Tensor) -> Tensor:
        qp = (q * p[:, None, :]).sum(2)
        return (p * qp).sum(1, keepdims=True) - qp

    def is_open(p: Tensor) -> Tensor:
        return abs(gaps(p)).max(1, keepdims=True) >= 0.005 / count

    def adjust(i: Size, p: Tensor) -> list[Tensor]:
        step = (gaps(p)[:, i] / q[:, i, i])[:, None]
        return [(p + step * identity[i]) / (1 + step)]

    def sweep(p: Tensor, rounds: Tensor) -> list[Tensor]:
        return [ops.where(is_open(p), ops.for_loop(count, adjust, [p])[0], p), rounds + 1]

    start = [ops.full([rows, count], 1 / count, ops.F32), ops.constant(0)]
    return ops.while_loop(lambda p, rounds: is_open(p).max() & (rounds < _COUPLING_ROUNDS), sweep, start)[0]


@rules.rule("SVMClassifier", 1)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: list[int] | None,
    classlabels_strings: list[str] | None,
    coefficients: list[float] | None,
    kernel_params: list[float] | None,
    kernel_type: str,
    post_transform: str,
    prob_a: list[float] | None,
    prob_b: list[float] | None,
    rho: list[float] | None,
    support_vectors: list[float] | None,
    vectors_per_class: list[int] | None,
) -> list[Tensor]:
    labels, x = class_labels(classlabels_ints, classlabels_strings), as_rows(x)
    count, names = len(labels), ops.constant(labels)
    if not vectors_per_class or not sum(vectors_per_class):
        weights = matrix(coefficients, count, "coefficients")
        scores = _affine(x, weights, rho and rho[:1])
        best = ops.argmax(scores, 1)
        if count == 2:
            top = scores.max(1)
            best = ops.where(top >= 0.5 if (weights >= 0).all() else top > 0, 1, best)
        return [names[best], transformed(scores, post_transform)]

    # One machine for each pair of classes. A vector has one coefficient for each class but its own.
    weights = matrix(coefficients, count - 1, "coefficients")
    if (
        len(vectors_per_class) != count
        or min(vectors_per_class) < 0
        or weights.shape[1] != sum(vectors_per_class)
    ):
        raise InvalidModel("vectors_per_class does not suit the class labels and the coefficients")
    first, second = np.array(list(itertools.combinations(range(count), 2))).T
    owner = np.repeat(np.arange(count), vectors_per_class)
    pair_weights = weights[second - 1] * (owner == first[:, None]) + weights[first] * (
        owner == second[:, None]
    )
    kernels = _kernel(x, matrix(support_vectors, len(owner), "support vectors"), kernel_type, kernel_params)
    margins = _affine(kernels, pair_weights, rho)
    winners = ops.where(margins > 0, ops.constant(first), ops.constant(second))
    label = names[ops.argmax(ops.equal(winners[:, :, None], ops.arange(count)).to(ops.I64).sum(1), 1)]
    if not prob_a and count == 2:
        return [label, both_classes(margins, post_transform, post_transform != "NONE")]
    if not prob_a:
        return [label, transformed(margins, post_transform)]
    if not prob_b or len(prob_a) != len(first) or len(prob_b) != len(first):
        raise InvalidModel("prob_a and prob_b must have one value for each pair of classes")
    chances = ops.clip(ops.sigmoid(-(margins * ops.constant(prob_a) + ops.constant(prob_b))), 1e-7, 1 - 1e-7)
    places = np.full((count, count), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    wins = ops.concat([chances, 1 - chances, ops.full([x.shape[0], 1], 0, ops.F32)], 1)[
        :, ops.constant(places)
    ]
    return [label, transformed(_coupled(wins), post_transform)]
