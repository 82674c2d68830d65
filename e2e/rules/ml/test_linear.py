"""Linear models and support vector machines."""

import pytest

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn, floats

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

ROWS = floats(12, 2)


def ml_case(op, x=ROWS, **options):
    batch = {0: ["n", *x.shape[1:]]}
    return case(op, x, domain="ai.onnx.ml", opset=3, dynamic=batch, oracle="onnxruntime", **options)


def reals(count, low=-1.0, high=1.0):
    return (low + (floats(count) + 1) / 2 * (high - low)).tolist()


def test_drawn_forms():
    ops = "LinearClassifier LinearRegressor SVMClassifier SVMRegressor"
    assert_all_match(drawn([f"ai.onnx.ml.{op}" for op in ops.split()], 2))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_classifiers_of_three_classes(transform):
    def classifier(op, **options):
        return ml_case(op, outputs=2, post_transform=transform, **options)

    assert_all_match(
        [
            classifier(
                "LinearClassifier",
                classlabels_ints=[4, 7, 9],
                coefficients=reals(6, -0.2, 0.2),
                intercepts=[0.5] * 3,
            ),
        ]
    )


@pytest.mark.parametrize(("classes", "kernel"), [(2, "RBF"), (3, "LINEAR"), (3, "POLY"), (4, "SIGMOID")])
def test_support_vector_classifiers_with_and_without_probabilities(classes, kernel):
    pairs = classes * (classes - 1) // 2
    machine = {
        "outputs": 2,
        "classlabels_ints": list(range(classes)),
        "kernel_type": kernel,
        "kernel_params": [0.5, 0.25, 3.0],
        "vectors_per_class": [2] * classes,
        "support_vectors": reals(4 * classes),
        "coefficients": reals(2 * classes * (classes - 1)),
        "rho": reals(pairs, -0.1, 0.1),
    }
    calibration = {"prob_a": reals(pairs, -2, -0.5), "prob_b": reals(pairs)}
    assert_all_match(
        [ml_case("SVMClassifier", **machine), ml_case("SVMClassifier", **machine, **calibration)]
    )
