"""One step of a training optimiser, on any number of parameters at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import InvalidModel, RuleSet, Tensor, ops

rules = RuleSet("decompose-onnx-optimizers", "Adagrad, Momentum and Adam", domain="ai.onnx.preview.training")


def _each_parameter(
    update: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], kinds: int
) -> list[Tensor]:
    """The inputs are all parameters, then all gradients, then each state; the results are grouped likewise."""
    count, surplus = divmod(len(inputs), kinds)
    if surplus or not count:
        raise InvalidModel(f"it needs {kinds} tensors for each parameter, but has {len(inputs)} in all")
    updated = [[y.to(inputs[i].dtype) for y in update(*inputs[i::count])] for i in range(count)]
    return [y for kind in zip(*updated) for y in kind]


@rules.rule("Adagrad", 1)
def adagrad(
    rate: Tensor, step: Tensor, *inputs: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        decayed = rate / (1 + step.to(rate.dtype) * decay_factor)
        return [x - decayed * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each_parameter(update, inputs, 3)


@rules.rule("Momentum", 1)
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    if mode not in ("standard", "nesterov"):
        raise InvalidModel(f"mode must be standard or nesterov, not {mode!r}")

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + ops.where(step > 0, beta * gradient, gradient)
        return [x - rate * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity]

    return _each_parameter(update, inputs, 3)


@rules.rule("Adam", 1)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    t = step.to(ops.F64)
    correction = ops.sqrt(1 - ops.constant(beta, ops.F64) ** t) / (1 - ops.constant(alpha, ops.F64) ** t)
    rate = rate * ops.where(step > 0, correction, 1).to(rate.dtype)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - rate * velocity / (ops.sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * moved, velocity, squares]

    return _each_parameter(update, inputs, 4)
