"""MobileNetV3's activations.

HardSigmoid(x) = clip(x + 3, 0, 6) / 6
HardSwish(x)   = x · HardSigmoid(x)
"""

from __future__ import annotations

import math

from tmpatch import Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import only_if, quotient


def _relu6(x: Term) -> Term:
    """Before opset 11, the bounds are attributes."""
    return match.Clip(x, 0, 6) | match.Clip(x, min=0.0, max=6.0)


@pattern(
    lambda x: x * (match.HardSigmoid(x, beta=0.5) | quotient(_relu6(x + 3), 6)),
    lambda x: quotient(x * _relu6(x + 3), 6),
    flag="fuse-hard-swish",
    optional=True,
)
def fuse_hard_swish(x: Tensor, *, alpha: float = 1 / 6) -> Tensor:
    """HardSwish and HardSigmoid, from Clip and arithmetic"""
    only_if(x.dtype.is_float, "it divides integers")
    # PaddlePaddle writes 0.1666667.
    only_if(math.isclose(alpha, 1 / 6, rel_tol=1e-6), "its slope is not 1/6")
    return ops.onnx("HardSwish", x)


@pattern(lambda x: quotient(_relu6(x + 3), 6), flag="fuse-hard-swish", optional=True)
def fuse_hard_sigmoid(x: Tensor) -> Tensor:
    """HardSwish and HardSigmoid, from Clip and arithmetic"""
    only_if(x.dtype.is_float, "it divides integers")
    return ops.onnx("HardSigmoid", x, alpha=1 / 6, beta=0.5)
