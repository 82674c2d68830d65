"""The normalisations' gradients, from the statistics that the forward ops have saved."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import contrib, floats
from e2e.slopes import backward, forward, slopes

X, G = floats(2, 3, 3) * 2, floats(2, 3, 3, seed=1)
SCALE, BIAS = floats(3) + 2, floats(3, seed=1)


def test_batch_norm():
    operands, training = (X, SCALE, BIAS, BIAS, SCALE), {"training_mode": 1, "momentum": 0.75}
    saved = X.mean((0, 2)), 1 / np.sqrt(X.var((0, 2)) + np.float32(1e-5))
    results = [*forward("BatchNormalization", *operands, outputs=3, **training), *saved]
    gives = slopes("BatchNormalization", [G, BIAS * 0, BIAS * 0], *operands, of=(0, 1, 2), **training)
    assert_all_match(
        [
            contrib("BatchNormInternal", *operands, outputs=5, expected=results, **training),
            backward("BatchNormalizationGrad", G, X, SCALE, *saved, gives=gives, dynamic=True),
        ]
    )


def test_layer_norms():
    y, mean, inverse = forward("LayerNormalization", X, SCALE, BIAS, outputs=3)
    gives = slopes("LayerNormalization", [G], X, SCALE, BIAS, of=(0, 1, 2))
    factor = 1 / np.sqrt((X * X).mean(-1, keepdims=True) + np.float32(1e-5))
    simplified = slopes("SimplifiedLayerNormalization", [G], X, SCALE, of=(0, 1))
    assert_all_match(
        [
            backward("LayerNormalizationGrad", G, X, SCALE, mean, inverse, gives=gives),
            backward("InvertibleLayerNormalizationGrad", G, y, SCALE, BIAS, inverse, gives=gives),
            backward("SimplifiedLayerNormalizationGrad", G, X, SCALE, factor, gives=simplified),
        ]
    )
