"""SiLU, and CLIP's quick GELU: x · sigmoid(alpha · x)."""

from __future__ import annotations

from tmpatch import Tensor, match, ops, pattern
from tmpatch_passes.patterns.common import number


@pattern(lambda x, alpha: x * match.Sigmoid(x | x * alpha), flag="fuse-silu", optional=True)
def fuse_silu(x: Tensor, alpha: Tensor | None) -> Tensor:
    """Swish, from Sigmoid and Mul"""
    return ops.onnx("Swish", x, alpha=1.0 if alpha is None else number(alpha))
