"""Linear models and support vector machines."""

from __future__ import annotations

from typing import Any

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.ml import ML, distinct_floats, post_transform, rows


@recipe("LinearClassifier LinearRegressor", domain=ML)
def linear_model(d: Draw) -> None:
    x, classifies = rows(d), d.op == "LinearClassifier"
    count = d.integer(2 if classifies else 1, 4)
    d.results(
        x,
        outputs=1 + classifies,
        coefficients=distinct_floats(d, count * x.shape[1]),
        intercepts=distinct_floats(d, count),
        targets=count,
        classlabels_ints=d.sample(9, count),
        multi_class=d.flag(),
        post_transform=post_transform(d) if count > 1 else None,
    )


@recipe("SVMClassifier SVMRegressor", domain=ML)
def svm(d: Draw) -> None:
    x = rows(d)
    named: dict[str, Any] = {
        "kernel_type": d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.25, d.pick(0.0, 0.5), d.pick(2.0, 3.0)],
    }
    if d.op == "SVMRegressor":
        count = d.integer(1, 4)
        d.node(
            x,
            n_supports=count,
            support_vectors=distinct_floats(d, count * x.shape[1]),
            coefficients=distinct_floats(d, count),
            rho=distinct_floats(d, 1),
            one_class=d.flag(),
            **named,
        )
        return
    classes = d.integer(2, 4)
    vectors, pairs = d.integers(classes, 1, 2), classes * (classes - 1) // 2
    if d.chance(0.3):
        named |= {"prob_a": distinct_floats(d, pairs, -2, -0.5), "prob_b": distinct_floats(d, pairs)}
    d.results(
        x,
        outputs=2,
        classlabels_ints=d.sample(9, classes),
        vectors_per_class=vectors,
        rho=distinct_floats(d, pairs),
        support_vectors=distinct_floats(d, sum(vectors) * x.shape[1]),
        coefficients=distinct_floats(d, sum(vectors) * (classes - 1)),
        **named,
    )
