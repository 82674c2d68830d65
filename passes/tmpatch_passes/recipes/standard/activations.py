"""Activation functions."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw, from_schema, recipe

schema_driven = recipe("""Celu Elu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Softplus Softsign SwiGLU Swish
    ThresholdedRelu""")(from_schema)


@recipe("Shrink")
def shrink(d: Draw) -> None:
    dtype = d.dtype()
    if dtype in FLOATS:
        d.node(d.awkward(d.shape(), dtype), bias=d.maybe(d.pick(0.5, -1.0)), lambd=d.maybe(d.pick(0.0, 1.5)))
    else:
        d.node(
            d.values(d.shape(), dtype, -120, 250) // 2, bias=d.maybe(1.0), lambd=d.maybe(d.pick(1.5, 30.0))
        )


@recipe("Gelu GeGLU")
def gelu(d: Draw) -> None:
    shape = d.shape()
    operands = [d.awkward(shape, d.dtype()) for _ in range(1 if d.op == "Gelu" else 2)]
    d.node(*operands, approximate=d.pick(None, "none", "tanh", "tanh"))


@recipe("PRelu")
def prelu(d: Draw) -> None:
    dtype = d.dtype()
    shape = d.shape(2 if d.version < 7 else 0)
    x = d.awkward(shape, dtype) if dtype.kind != "i" else d.values(shape, dtype, -99, 99)
    if d.version >= 7:
        d.node(x, d.values(d.broadcastable(shape), dtype))
        return
    slope = d.values([d.pick(1, shape[1])], dtype)
    d.node(x, slope)
    d.expect(np.where(x < 0, x * slope.reshape(len(slope), *[1] * (len(shape) - 2)), x))
