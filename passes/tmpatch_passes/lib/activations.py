"""The activations that are ops of their own and also options of FusedGemm."""

from __future__ import annotations

from tmpatch import Tensor, ops


def tanh_with_factors(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (ops.tanh(x.widen() * beta) * alpha).to(x.dtype)


def softplus_with_factors(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    y: Tensor = ops.onnx("Softplus", x.widen() * beta)
    return (y * alpha).to(x.dtype)
