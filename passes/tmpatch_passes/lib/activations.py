"""The activations that are ops of their own and also options of other ops."""

from __future__ import annotations

from tmpatch import Tensor, ops


@ops.differentiable
def rectified(x: Tensor) -> Tensor:
    return ops.maximum(x, 0)


@ops.derivative(rectified)
def _above_zero(g: Tensor, y: Tensor, _x: Tensor) -> list[Tensor]:
    """Read off the result, so that the operand need not be kept."""
    return [ops.where(y > 0, g, 0)]


@ops.differentiable
def within_unit(x: Tensor) -> Tensor:
    """HardSigmoid's clip, which unlike Clip has no gradient at its bounds."""
    return ops.clip(x, 0, 1)


@ops.derivative(within_unit)
def _between_bounds(g: Tensor, y: Tensor, _x: Tensor) -> list[Tensor]:
    return [ops.where((y > 0) & (y < 1), g, 0)]


def tanh_with_factors(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (ops.tanh(x.widen() * beta) * alpha).to(x.dtype)


def softplus_with_factors(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    y: Tensor = ops.onnx("Softplus", x.widen() * beta)
    return (y * alpha).to(x.dtype)
