"""Mathematical functions of float tensors. The small floats are computed in float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch.graph.builder import elementwise
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Operand, Tensor
from tmpatch.graph.dtype import F32, F64
from tmpatch.graph.spelling import spellable

_ERF_IS_ONE = 6


def _function(name: str, concrete: Callable[[np.ndarray], Any]) -> Callable[[Tensor], Tensor]:
    def apply(x: Tensor) -> Tensor:
        x = x if x.dtype.is_float else x.to(F32)
        return elementwise.pointwise(name, [x.widen()], concrete).to(x.dtype.storage)

    apply.__name__ = name
    return apply


exp = _function("exp", np.exp)
expm1 = _function("expm1", np.expm1)
log = _function("log", np.log)
log1p = _function("log1p", np.log1p)
sqrt = _function("sqrt", np.sqrt)
rsqrt = _function("rsqrt", lambda x: 1 / np.sqrt(x))
sin = _function("sin", np.sin)
cos = _function("cos", np.cos)
tan = _function("tan", np.tan)
asin = _function("asin", np.arcsin)
acos = _function("acos", np.arccos)
atan = _function("atan", np.arctan)
tanh = differentiable(spellable(_function("tanh", np.tanh)))
_erf = _function("erf", np.vectorize(math.erf, otypes=[float]))
sigmoid = _function("sigmoid", lambda x: 1 / (1 + np.exp(-x)))
floor = _function("floor", np.floor)
ceil = _function("ceil", np.ceil)
rint = _function("round", np.rint)


@differentiable
def erf(x: Tensor) -> Tensor:
    """Stock's CPU pipeline has no float64 erf, so that is a Chebyshev series, good to about 1e-13."""
    if x.dtype is not F64 or x.known is not None:
        return _erf(x)
    magnitude = elementwise.minimum(abs(x), _ERF_IS_ONE)
    t = magnitude * (2 / _ERF_IS_ONE) - 1
    first, *others = _scaled_erfc_series()
    twice_t, current, previous = t * 2, t * 0, t * 0
    for coefficient in reversed(others):
        current, previous = twice_t * current - previous + coefficient, current
    tail = (t * current - previous + first) * exp(-x * x)
    near_zero = 2 / math.sqrt(math.pi) * x * (1 - x * x / 3 + x**2 * x**2 / 10)
    return elementwise.where(magnitude < 0.01, near_zero, elementwise.where(x < 0, tail - 1, 1 - tail))


@functools.cache
def _scaled_erfc_series() -> list[float]:
    scaled_erfc = np.vectorize(lambda x: math.erfc(x) * math.exp(x * x))
    return np.polynomial.Chebyshev.interpolate(scaled_erfc, 32, (0, _ERF_IS_ONE)).coef.real.tolist()


@differentiable
@spellable
def power(base: Operand, exponent: Operand) -> Tensor:
    """For floats; integers are converted to float32."""
    x, y = elementwise.promoted(base, exponent)
    x = x if x.dtype.is_float else x.to(F32)
    if isinstance(exponent, int | float) and exponent in (1, 2):
        return x if exponent == 1 else x * x
    wide = x.widen()
    return elementwise.pointwise("pow.Tensor_Tensor", [wide, y.to(wide.dtype)], np.power).to(x.dtype)
