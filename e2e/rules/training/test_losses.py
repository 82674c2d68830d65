"""onnxruntime's own forms of cross-entropy, against ONNX's and its finite differences."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, contrib, floats
from e2e.slopes import backward, forward, slopes
from e2e.values import f32, i64

LOSS, SCORES, LABELS, WEIGHTS = "SoftmaxCrossEntropyLoss", floats(4, 3), i64(2, 0, 1, 2), f32(0.5, 1, 2)
G = np.float32(1.5)


def test_with_weights_and_an_ignored_label():
    cases = []
    for reduction, g in {"mean": G, "none": floats(4)}.items():
        standard, own = {"reduction": reduction, "ignore_index": 1}, (LABELS, WEIGHTS, np.int64(1))
        loss, logs = forward(LOSS, SCORES, LABELS, WEIGHTS, outputs=2, **standard)
        gives = slopes(LOSS, [g], SCORES, LABELS, WEIGHTS, **standard)
        cases += [
            contrib(f"{LOSS}Internal", SCORES, *own, reduction=reduction, outputs=2, expected=[loss, logs]),
            contrib("NegativeLogLikelihoodLossInternal", logs, *own, reduction=reduction, expected=loss),
            contrib("NegativeLogLikelihoodLossInternal2", logs, *own, reduction=reduction, expected=loss),
            backward(f"{LOSS}Grad", g, logs, LABELS, WEIGHTS, gives=gives, **standard),
            backward(f"{LOSS}InternalGrad", g, logs, *own, reduction=reduction, gives=gives),
        ]
    assert_all_match(cases)


def test_the_older_forms():
    results, gives = forward(LOSS, SCORES, LABELS, outputs=2), slopes(LOSS, [G], SCORES, LABELS)
    chances = np.eye(3, dtype=np.float32)[LABELS]
    assert_all_match(
        [
            contrib("SoftmaxCrossEntropy", SCORES, chances, outputs=2, expected=results),
            case("SparseSoftmaxCrossEntropy", SCORES, LABELS, outputs=2, expected=results),
            backward("SoftmaxCrossEntropyGrad", G, results[1], chances, gives=gives),
            backward("SparseSoftmaxCrossEntropyGrad", G, results[1], LABELS, gives=gives, standard=True),
        ]
    )
