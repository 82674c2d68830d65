"""Lists of axes and of sizes, which may be known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch.targets import names_in


def axis_flags(axes: Tensor, rank: int) -> list[Size]:
    """For each axis, 1 if it is listed and else 0."""
    if not isinstance(axes.size, int):
        wrapped = ops.where(axes < 0, axes + rank, axes)
        return [ops.clip(ops.equal(wrapped, axis).to(ops.I64).sum().item(), 0, 1) for axis in range(rank)]
    listed = axes.ints()
    return [ops.clip(for_axis(axis, rank, listed, [1] * len(listed), 0), 0, 1) for axis in range(rank)]


def for_axis(axis: int, rank: int, axes: Sequence[Size], values: Sequence[Size], default: Size) -> Size:
    """The value that is listed for `axis`, or else the default."""
    if len(axes) != len(values):
        raise InvalidModel(f"it has {len(values)} values for {len(axes)} axes")
    for listed, value in zip(axes, values):
        if isinstance(listed, int) and not -rank <= listed < rank:
            raise InvalidModel(f"axis {listed} is out of range for rank {rank}")
        _require_axis(listed, rank)
        default = ops.where(ops.equal(listed, axis) | ops.equal(listed, axis - rank), value, default)
    return default


def _require_axis(axis: Size, rank: int) -> None:
    ops.require((axis >= -rank) & (axis < rank), f"an axis is out of range for rank {rank}")


def pads_by_axis(x: Tensor, pads: Tensor, axes: Tensor | None) -> list[tuple[Size, Size]]:
    """What Pad's operands put before and after each axis of `x`."""
    if axes is not None and isinstance(pads.size, int):
        axes = ops.with_shape(axes.reshape([axes.size]), [pads.size // 2])
    listed = range(x.rank) if axes is None else axes.ints()
    amounts = ops.with_shape(pads, [2 * len(listed)]).ints()
    before, after = amounts[: len(listed)], amounts[len(listed) :]
    return [
        (for_axis(i, x.rank, listed, before, 0), for_axis(i, x.rank, listed, after, 0)) for i in range(x.rank)
    ]


def without_flagged(sizes: Sequence[Size], flags: Sequence[Size], rank: int) -> list[Size]:
    """The `rank` sizes whose flag is 0."""
    places = [axis - sum(flags[:axis]) for axis in range(len(sizes))]
    return [
        sum(size * ((1 - flag) & ops.equal(place, kept)) for size, flag, place in zip(sizes, flags, places))
        for kept in range(rank)
    ]


def around_axis(x: Tensor, axis: Size) -> tuple[Tensor, int]:
    """`x`, and `axis` as an int. If it is known only at run time, `x` becomes [before, along, after]."""
    if isinstance(axis, int):
        return x, x.axis(axis)
    _require_axis(axis, x.rank)
    axis = ops.where(axis < 0, axis + x.rank, axis)
    sides = (lambda i: axis > i, lambda i: ops.equal(axis, i), lambda i: axis < i)
    return x.reshape([ops.product(ops.where(on(i), n, 1) for i, n in enumerate(x.shape)) for on in sides]), 1


def pinning_advice(sizes: Iterable[Size]) -> str:
    """How to decide at compile time what these sizes decide."""
    names = sorted({name for size in sizes for name in names_in(size)})
    if not names:
        return "if a size decides it, pin that with --dim or --input-shape"
    return "pin it with " + " ".join(f"--dim {name}=SIZE" for name in names)


def have_known_signs(sizes: Sequence[Size]) -> bool:
    return all(isinstance(n, int) or is_a_size(n) for n in sizes)


def is_a_size(n: Size) -> bool:
    return not isinstance(n, int) and (n < 0) is False
