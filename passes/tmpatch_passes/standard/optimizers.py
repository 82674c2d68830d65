"""One step of a training optimiser, on any number of parameters at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.lib.stock import family

rules = family("decompose-onnx-optimizers", "Adagrad, Momentum and Adam", domain="ai.onnx.preview.training")

_REASON = "stock has no converter"


def _witness(op: str, states: str, attributes: str = "") -> str:
    inputs, results = (
        ", ".join(f"float[1] {name}{suffix}" for name in states) for suffix in (" = {0.5}", "2")
    )
    return f"""(float r = {{0.1}}, int64 t = {{1}}, float[1] x, float[1] g, {inputs}) => (float[1] x2, {results})
        {{ x2, {", ".join(name + "2" for name in states)} =
           ai.onnx.preview.training.{op}{attributes}(r, t, x, g, {", ".join(states)}) }}"""


def _each_parameter(
    update: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], kinds: int
) -> list[Tensor]:
    """The inputs are all parameters, then all gradients, then each state; the results are grouped likewise."""
    count, surplus = divmod(len(inputs), kinds)
    if surplus or not count:
        raise InvalidModel(f"it needs {kinds} tensors for each parameter, but has {len(inputs)} in all")
    updated = [[y.to(inputs[i].dtype) for y in update(*inputs[i::count])] for i in range(count)]
    return [y for kind in zip(*updated) for y in kind]


@rules.rule("Adagrad", 1, reason=_REASON, witness=_witness("Adagrad", "h"))
def adagrad(
    rate: Tensor, step: Tensor, *inputs: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Tensor]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        decayed = rate / (1 + step.to(rate.dtype) * decay_factor)
        return [x - decayed * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each_parameter(update, inputs, 3)


@rules.rule(
    "Momentum",
    1,
    reason=_REASON,
    witness=_witness("Momentum", "v", '<alpha=0.9, beta=0.5, mode="standard", norm_coefficient=0.1>'),
)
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


@rules.rule("Adam", 1, reason=_REASON, witness=_witness("Adam", "vh"))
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
    rate = ops.where(step > 0, rate * correction.to(rate.dtype), rate)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - rate * velocity / (ops.sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * moved, velocity, squares]

    return _each_parameter(update, inputs, 4)
