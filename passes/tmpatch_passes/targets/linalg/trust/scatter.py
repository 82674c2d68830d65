"""What stock gets right and wrong of the ops in `standard/scatter.py`."""

from __future__ import annotations

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER, WIDE_TYPES, are_static
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "Scatter",
    "stock does not wrap negative indices, and has no default for axis",
    witness="(float[3] x, int64[1] i = {-1}, float[1] u) => (float[3] y) { y = Scatter(x, i, u) }",
    opset=9,
)


def _reduces_right(x: Tensor, reduction: str) -> bool:
    return reduction == "none" or (reduction in ("add", "mul") and x.dtype in WIDE_TYPES)


@linalg.converts("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> bool:
    return _reduces_right(x, reduction) and 0 not in indices.shape and indices.shape == updates.shape


linalg.fault(
    "ScatterElements",
    "stock has no reduction max, min or mean",
    witness="""(float[2] x, int64[2] i = {1, 1}, float[2] u) => (float[2] y)
        { y = ScatterElements<reduction="max">(x, i, u) }""",
    opset=18,
)


@linalg.converts("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> bool:
    sizes = x.shape + indices.shape + updates.shape
    return _reduces_right(x, reduction) and indices.rank > 1 and are_static(sizes) and 0 not in sizes


linalg.fault(
    "ScatterND",
    "stock has no reduction mean, and is not trusted with dynamic dims or a NaN in max and min",
    witness="""(float[2] x, int64[2,1] i = {1, 1}, float[2] u) => (float[2] y)
        { y = ScatterND<reduction="mean">(x, i, u) }""",
)
linalg.fault(
    "TensorScatter",
    NO_CONVERTER,
    witness="(float[1,4,2] c, float[1,2,2] u, int64[1] i = {1}) => (float[1,4,2] y) { y = TensorScatter(c, u, i) }",
)


@linalg.converts("OneHot", versions=(11, 28))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor) -> bool:
    if indices.dtype not in (ops.I32, ops.I64) or indices.rank == 0:
        return False
    if not all(x.is_static and not x.dtype.is_unsigned for x in (depth, values)):
        return False
    # Stock passes the values through float64, which LLVM's JIT cannot round to bfloat16.
    return values.dtype is not ops.BF16 and (not values.is_constant or len(np.unique(values.numpy())) == 2)


linalg.fault(
    "OneHot",
    "stock wraps float indices before it truncates them, and folds two equal values to a scalar",
    witness="(int64[2] i = {0, 1}) => (float[2,2] y) <int64 d = {2}, float[2] v = {2, 2}> { y = OneHot(i, d, v) }",
    rule="one_hot",
    opset=11,
)
linalg.fault(
    "OneHot",
    "stock wraps negative indices, which this version does not, and folds two equal values to a scalar",
    witness="(int64[2] i = {0, 1}) => (float[2,2] y) <int64 d = {2}, float[2] v = {2, 2}> { y = OneHot(i, d, v) }",
    rule="one_hot_without_wrapping",
)


@linalg.converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int) -> bool:
    return lengths.shape == (x.shape[batch_axis],)
