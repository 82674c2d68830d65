"""The ops of ai.onnx.ml that prepare features."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import FLOATS, Draw, recipe
from tmpatch_passes.recipes.lib.ml import ML, distinct_floats, rows


@recipe("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(d: Draw) -> None:
    shape = d.shape(1, 3, empty=False)
    d.node(d.awkward(shape, d.dtype()), d.values([d.integer(1, 3)], np.int64, 0, shape[-1] - 1))


@recipe("Binarizer", domain=ML)
def binarizer(d: Draw) -> None:
    d.node(d.values(d.shape(1), d.dtype()), threshold=d.maybe(d.pick(1.0, -0.5)))


@recipe("FeatureVectorizer", domain=ML)
def feature_vectorizer(d: Draw) -> None:
    rows, widths = d.integer(1, 3), d.integers(d.integer(1, 3), 1, 3)
    d.node(*(d.values([rows, width], d.dtype()) for width in widths), inputdimensions=widths)


@recipe("Imputer", domain=ML)
def imputer(d: Draw) -> None:
    dtype = d.dtype(among=(np.float32, np.int64))
    x = rows(d)
    count = d.pick(1, x.shape[1])
    if dtype in FLOATS:
        missing = d.pick(np.nan, 1.0)
        d.node(
            d.sprinkle(x, [missing]),
            imputed_value_floats=distinct_floats(d, count),
            replaced_value_float=missing,
        )
    else:
        d.node(x, imputed_value_int64s=d.integers(count, 5, 9), replaced_value_int64=d.maybe(1))


@recipe("LabelEncoder", domain=ML, versions=(2, 4))
def label_encoder(d: Draw) -> None:
    keys, shape = d.sample(5), d.shape(1, 3, empty=False)
    real = d.chance()
    named: dict[str, Any] = {"keys_floats": [float(key) for key in keys]} if real else {"keys_int64s": keys}
    if d.chance():
        named |= {"values_floats": distinct_floats(d, len(keys)), "default_float": d.maybe(9.5)}
    else:
        named |= {"values_int64s": d.integers(len(keys), -9, 9), "default_int64": d.maybe(42)}
    if d.version >= 4 and d.chance(0.4):
        dtype = np.float32 if "values_floats" in named else np.int64
        named = {
            "keys_tensor": d.tensor(np.array(keys, np.float32 if real else np.int64)),
            "values_tensor": d.tensor(d.values([len(keys)], dtype)),
            "default_tensor": d.tensor(np.array([7], dtype)),
        }
    d.node(d.values(shape, np.int64, 0, 5).astype(np.float32 if real else np.int64), **named)


@recipe("Normalizer", domain=ML)
def normalizer(d: Draw) -> None:
    # On negative data, the spec's formulas and both oracles all differ.
    d.node(d.values(d.shape(1, 2, empty=False), d.dtype(), 1, 5), norm=d.pick("MAX", "L1", "L2"))


@recipe("OneHotEncoder", domain=ML)
def one_hot_encoder(d: Draw) -> None:
    d.node(
        d.values(d.shape(1, 2, empty=False), np.int64, 0, 5).astype(d.dtype()),
        cats_int64s=d.sample(5),
        zeros=d.maybe(1),
    )


@recipe("Scaler", domain=ML)
def scaler(d: Draw) -> None:
    x = rows(d)
    count = d.pick(1, x.shape[1])
    d.node(x, offset=distinct_floats(d, count), scale=distinct_floats(d, count))
