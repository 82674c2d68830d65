"""Mathematical functions of one tensor."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import FLOATS, Draw, from_schema, recipe
from tmpatch_passes.recipes.lib.elementwise import without_minimum

schema_driven = recipe("""Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Reciprocal Round
    Sigmoid Sign Sin Sinh Sqrt Tan Tanh""")(from_schema)


@recipe("Abs Neg")
def negating(d: Draw) -> None:
    d.node(without_minimum(d.awkward(d.shape(), d.dtype())))


@recipe("Erf")
def erf(d: Draw) -> None:
    # The spec does not say how an integer result is rounded.
    d.node(d.awkward(d.shape(), d.dtype(among=FLOATS)))


@recipe("Erfc", versions=(15, 21))
def erfc(d: Draw) -> None:
    x = d.awkward(d.shape(), d.pick("float32", "float32", "float64", "float16"))
    d.node(x)
    d.expect(np.vectorize(math.erfc, otypes=[float])(x).astype(x.dtype))
