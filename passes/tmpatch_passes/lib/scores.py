"""What the classical models share. Where the spec is silent, exporters follow onnxruntime, and so does this."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tmpatch import DType, InvalidModel, Tensor, Unsupported, ops

DOMAIN = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def as_rows(x: Tensor, dtype: DType = ops.F32) -> Tensor:
    """One row of features for each sample."""
    if x.rank not in (1, 2):
        raise InvalidModel(f"its input must be one sample or a batch of them, but is {x}")
    return (x if x.rank == 2 else x[None]).to(dtype)


def matrix(values: Sequence[float] | None, rows: int, name: str) -> np.ndarray:
    if not values or rows < 1 or len(values) % rows:
        raise InvalidModel(f"its {len(values or ())} {name} do not make {rows} rows")
    return np.array(values, np.float32).reshape(rows, -1)


def class_labels(integers: Sequence[int] | None, strings: Sequence[str] | None) -> np.ndarray:
    if strings:
        raise Unsupported(
            "MLIR tensors cannot hold strings, so such labels lower only in an .onnx file that processes no text"
        )
    if not integers:
        raise InvalidModel("it has no class labels")
    return np.array(integers, np.int64)


def transformed(scores: Tensor, transform: str) -> Tensor:
    """`post_transform`. A lone score is only ever changed by PROBIT."""
    if transform not in TRANSFORMS:
        raise InvalidModel(f"there is no post_transform '{transform}'")
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return ops.sigmoid(scores)
    if transform == "SOFTMAX":
        return ops.softmax(scores, 1)
    top = scores.max(1, keepdims=True)
    powers = ops.where(abs(scores) > 1e-7, ops.exp(scores - top), scores * ops.exp(-top))
    return powers / powers.sum(1, keepdims=True)


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The two scores of a binary classifier that computes only the second class's."""
    is_complemented = is_probability and transform != "LOGISTIC"
    pair = ops.concat([1 - score if is_complemented else -score, score], 1)
    return pair if transform in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(pair, transform)


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, as in both of ONNX's runtimes."""
    a, x = 0.147, 2 * p - 1
    log = ops.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    size = ops.sqrt(2 * (ops.sqrt(middle * middle - log / a) - middle))
    return ops.where(x < 0, -size, size)
