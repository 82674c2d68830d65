"""Steps that work on each element."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import GraphDraw, Value, fixed, type_code
from tmpatch_passes.recipes.graphs.growth import partner, step
from tmpatch_passes.recipes.graphs.sizes import cast

_PLAIN = (
    "Relu Relu Sigmoid Tanh Abs Neg Exp Erf Sin Cos Atan Softplus Softsign HardSwish Mish Identity Dropout"
)
_STEPPED = "Floor Ceil Round Sign"


def _broadcast_constant(d: GraphDraw, x: Value) -> Value:
    sizes = d.sizes(x)
    shape = [(fixed(size) or 1) if d.chance(0.7) else 1 for size in sizes[d.integer(0, len(sizes)) :]]
    if d.chance(0.15):
        return d.constant(np.full(shape, d.pick(0, 1, -1, 2), np.float32))
    return d.weights(*shape, low=0.5, high=2)


def _broadcast_input(d: GraphDraw, x: Value, dtype: type = np.float32) -> Value:
    """Some of its dynamic dims are 1 in some runs only."""
    sizes = d.sizes(x)[d.pick(0, 0, d.integer(0, len(d.sizes(x)))) :]
    sometimes = [size if d.is_static else tuple(d.pick(n, 1) for n in size) for size in sizes]
    return d.feed(
        [d.pick(size, size, size, (1,) * len(size), other) for size, other in zip(sizes, sometimes)], dtype
    )


@step(4, keeps_shape=True)
def activation(d: GraphDraw, x: Value) -> Value:
    if d.chance(0.6):
        return d.apply(d.pick(*_PLAIN.split(), *_STEPPED.split()), x)
    op = d.pick("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Gelu")
    return d.apply(op, x, alpha=d.maybe(d.pick(0.1, 0.25, 1.5)), approximate=d.maybe("tanh"))


@step(1.5, keeps_shape=True)
def spelled_out_activation(d: GraphDraw, x: Value) -> Value:
    kind = d.pick("gelu", "silu", "log", "root", "power", "prelu")
    if kind == "gelu":
        return d.apply(
            "Mul", d.apply("Mul", x, d.apply("Add", d.apply("Erf", d.apply("Div", x, 2**0.5)), 1.0)), 0.5
        )
    if kind == "silu":
        return d.apply("Mul", x, d.apply("Sigmoid", x))
    if kind == "power":
        return d.apply("Pow", x, d.pick(2.0, 3.0, 1.0, 0.0))
    if kind == "prelu":
        return d.apply("PRelu", x, _broadcast_constant(d, x))
    positive = d.apply("Add", d.apply("Abs", x), d.pick(0.5, 1.0))
    return d.apply("Log" if kind == "log" else d.pick("Sqrt", "Reciprocal"), positive)


@step(keeps_shape=True)
def clip(d: GraphDraw, x: Value) -> Value:
    return d.apply("Clip", x, d.maybe(d.pick(0.0, -1.0, -0.5), 0.7), d.maybe(d.pick(6.0, 1.0, 0.25), 0.7))


@step(3, keeps_shape=True)
def with_constant(d: GraphDraw, x: Value) -> Value:
    op, other = d.pick("Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), _broadcast_constant(d, x)
    return d.apply(op, x, other) if op == "Div" or d.chance(0.7) else d.apply(op, other, x)


@step(4, keeps_shape=True)
def with_tensor(d: GraphDraw, x: Value) -> Value:
    other = partner(d, x) if d.chance(0.6) else _broadcast_input(d, x)
    return d.apply(d.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), *d.pick((x, other), (other, x)))


@step(2)
def with_earlier_results(d: GraphDraw, x: Value) -> Value:
    """Whatever happens to broadcast."""
    op = d.pick("Add", "Mul", "Sub", "Sum", "Mean", "Max")
    return d.apply(
        op, x, *(d.pick(*d.pool) for _ in range(d.integer(1, 2) if op in ("Sum", "Mean", "Max") else 1))
    )


@step(2, keeps_shape=True)
def masked(d: GraphDraw, x: Value) -> Value:
    if d.chance(0.3):
        mask = _broadcast_input(d, x, bool) if d.chance() else cast(d, _broadcast_input(d, x, np.int64), bool)
    else:
        comparison = d.pick("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
        mask = d.apply(comparison, x, partner(d, x) if d.chance(0.4) else d.pick(0.0, 0.5, -0.3))
    if d.chance(0.25):
        mask = d.apply(d.pick("And", "Or", "Xor"), mask, d.apply("Less", x, 1.1))
    if d.chance(0.25):
        mask = d.apply("Not", mask)
    if d.chance(0.3):
        return d.apply("Mul", x, cast(d, mask, np.float32))
    other = partner(d, x) if d.chance(0.4) else d.pick(0.0, -9.0)
    return d.apply("Where", mask, *d.pick((x, other), (other, x)))


@step(1.5, keeps_shape=True)
def through_integers(d: GraphDraw, x: Value) -> Value:
    dtype = d.pick(np.int64, np.int64, np.int32)
    y = cast(d, d.apply("Mul", x, 3.3) if d.chance() else x, dtype)
    for _ in range(d.integer(0, 2)):
        if d.chance(0.25):
            y = cast(d, cast(d, y, d.pick(bool, np.int8, np.uint8, np.int16)), dtype)
        else:
            y = d.apply(d.pick("Add", "Sub", "Mul", "Div", "Mod", "Max"), y, dtype(d.pick(2, 3, -2)))
    return cast(d, y, np.float32)


@step(0.5, keeps_shape=True)
def through_other_floats(d: GraphDraw, x: Value) -> Value:
    if d.chance(0.3):
        return cast(d, cast(d, x, np.float16), np.float32)
    wide = d.apply(d.pick("Add", "Mul"), cast(d, x, np.float64), np.float64(0.7))
    return d.apply("CastLike", wide, x) if d.chance(0.3) else d.apply("Cast", wide, to=type_code(np.float32))


@step(keeps_shape=True)
def quantised(d: GraphDraw, x: Value) -> Value:
    scale, zero = (
        d.constant(d.pick(0.125, 0.03125)),
        d.constant(d.pick(np.uint8(128), np.uint8(3), np.int8(0), np.int8(-5))),
    )
    return d.apply("DequantizeLinear", d.apply("QuantizeLinear", x, scale, zero), scale, zero)
