"""Elementwise ops that stock lowers to StableHLO in another sense, or only in some shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.targets.stablehlo.target import stablehlo


@stablehlo.spells("aten.remainder.Tensor")
def remainder(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """StableHLO's has the sign of the dividend."""
    rest = plain("remainder.Tensor", x, y, shape=shape, dtype=dtype)
    return ops.where(ops.where(y < 0, rest > 0, rest < 0), rest + y, rest)


def _shift(name: str) -> Callable[..., Tensor]:
    def spelling(x: Tensor, count: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
        """Stock broadcasts only the count, and only to a static shape."""
        return plain(
            name, ops.broadcast_to(x, shape), ops.broadcast_to(count, shape), shape=shape, dtype=dtype
        )

    return spelling


for _name in ("bitwise_left_shift.Tensor", "bitwise_right_shift.Tensor"):
    stablehlo.spells(f"aten.{_name}")(_shift(_name))


@stablehlo.spells("aten.pow.Tensor_Tensor")
def power(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock takes an exponent of one element for a scalar, and forgets its axes."""
    if y.size != 1 or y.rank <= x.rank:
        raise NotApplicable
    return plain("pow.Tensor_Tensor", x.reshape(shape), y, shape=shape, dtype=dtype)
