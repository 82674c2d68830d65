"""IREE takes whole turns off a float32 angle in float32, which leaves nothing of a large one."""

from __future__ import annotations

import math

from tmpatch import NotApplicable, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.lib.angles import quarters_and_rest
from tmpatch_passes.targets.iree.target import iree


def _is_approximated(x: Tensor) -> bool:
    return x.dtype is not ops.F64


for _op in ("Sin", "Cos", "Tan"):
    iree.fails(
        _op,
        "IREE loses digits as the angle grows",
        witness=f"(float[2] x = {{131071, 1e9}}) => (float[2] y) {{ y = {_op}(x) }}",
    )(_is_approximated)


def _reduced(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The quarter turns, and the sine and cosine of the rest. Infinity becomes NaN."""
    if x.dtype is not ops.F32:
        raise NotApplicable
    is_reduced = (abs(x) > math.pi / 4) & (abs(x) < math.inf)
    quarters, rest = quarters_and_rest(ops.where(is_reduced, x, 0))
    rest = ops.where(is_reduced, rest, x + x * 0)
    # IREE's own are accurate in the first quarter turn.
    sine, cosine = (plain(name, abs(rest), shape=x.shape, dtype=x.dtype) for name in ("sin", "cos"))
    return quarters, ops.where(rest > 0, sine, ops.where(rest < 0, sine * -1, rest)), cosine


def _sine_after(quarters: Tensor, sine: Tensor, cosine: Tensor) -> Tensor:
    y = ops.where((quarters & 1) > 0, cosine, sine)
    return ops.where((quarters & 2) > 0, y * -1, y)


@iree.spells("aten.sin")
def sin(x: Tensor, **_: object) -> Tensor:
    return _sine_after(*_reduced(x))


@iree.spells("aten.cos")
def cos(x: Tensor, **_: object) -> Tensor:
    quarters, sine, cosine = _reduced(x)
    return _sine_after(quarters + 1, sine, cosine)


@iree.spells("aten.tan")
def tan(x: Tensor, **_: object) -> Tensor:
    quarters, sine, cosine = _reduced(x)
    return ops.where((quarters & 1) > 0, cosine * -1 / sine, sine / cosine)
