"""Reductions and products in the types that TOSA has them for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import plain_results
from tmpatch_passes.targets.tosa.target import tosa

_MOST_TERMS = 1 << 24


def _best(name: str) -> Callable[..., list[Tensor]]:
    def spelling(
        x: Tensor, axis: int, _keeps: bool, *, types: Sequence[tuple[Sequence[Size], DType]]
    ) -> list[Tensor]:
        """Stock finds the index of the best integer among floats, which round."""
        if x.dtype.is_float:
            raise NotApplicable
        shape, wide = tuple(types[0][0]), x if x.dtype is ops.I64 else x.to(ops.I32)
        best, _ = plain_results(
            f"{name}.dim", wide, axis, False, types=[(shape, wide.dtype), (shape, ops.I64)]
        )
        return [best.to(x.dtype), ops.argmax(ops.equal(wide, ops.expand_dims(best, axis)).to(ops.F32), axis)]

    return spelling


for _name in ("max", "min"):
    tosa.spells(f"aten.{_name}.dim")(_best(_name))


@tosa.spells("aten.prod.dim_int")
def product(x: Tensor, axis: int, *_: object, shape: Sequence[Size], **__: object) -> Tensor:
    """By halves. Stock takes an op for each integer."""
    if x.dtype.is_float or not isinstance(x.shape[axis], int):
        raise NotApplicable
    while (length := x.shape[axis]) != 1:
        x = ops.pad(x, [(0, length % 2), *[(0, 0)] * (x.rank - axis - 1)], 1)
        half = x.shape[axis] // 2
        x = ops.narrow(x, axis, 0, half) * ops.narrow(x, axis, half, half)
    return x.reshape(shape)


@tosa.spells("aten.mm", "aten.bmm")
def matmul(a: Tensor, b: Tensor, *, shape: Sequence[Size], **_: object) -> Tensor:
    """`tosa.matmul` is not specified for int32 and int64."""
    terms = ops.product(shape) * a.shape[-1]
    if a.dtype not in (ops.I32, ops.I64) or not isinstance(terms, int) or terms > _MOST_TERMS:
        raise NotApplicable
    return (a[..., None] * b[..., None, :, :]).sum(-2)
