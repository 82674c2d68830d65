"""log(softmax(x)) = LogSoftmax(x), but for the rounding of the probability between them.

A subnormal probability is a multiple of the smallest one, and may be 0. onnxruntime takes the logarithm of
that multiple, while IREE flushes it to 0. So the multiple is computed here, as an ordinary number.
"""

from __future__ import annotations

import math

import numpy as np

from tmpatch import Match, Tensor, match, ops, pattern


@pattern(lambda x: match.Log(match.Softmax(x)), flag="fuse-log-softmax", optional=True, shared=["Softmax"])
def fuse_log_softmax(x: Tensor, *, axis: int, matched: Match) -> Tensor:
    """LogSoftmax, from Log of Softmax"""
    y = ops.onnx("LogSoftmax", x.widen(), axis=axis, opset=matched["Softmax"].opset)
    limits = np.finfo(np.float64 if y.dtype is ops.F64 else np.float32)
    unit = math.log(limits.smallest_subnormal)
    rounded = ops.log(ops.rint(ops.exp(y - unit))) + unit
    return ops.where(y < math.log(limits.smallest_normal), rounded, y)
