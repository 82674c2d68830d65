"""Pad and CenterCropPad."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import InvalidModel, Size, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.axes import for_axis
from tmpatch_passes.lib.stock import are_constant, family

rules = family("repair-onnx-slicing", "Slice, Split, Concat, Tile, Pad, CenterCropPad and Trilu")


@rules.rule(
    "Pad",
    (11, 13, 18, 19, 21, 23, 24, 25),
    reason="stock hangs on wrap, needs constant pads for edge and reflect, and its reflection fails in IREE",
    witness="""(float[1,4] x, int64[4] p = {0, 1, 0, 2}) => (float[?,?] y) { y = Pad<mode="reflect">(x, p) }""",
)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise InvalidModel(f"{mode!r} is not a padding mode")
    listed = range(x.rank) if axes is None else axes.ints()
    amounts = ops.with_shape(pads, [2 * len(listed)]).ints()
    leave_to_stock(
        are_constant(pads, axes) and min(amounts, default=-1) >= 0 and (value is None or value.rank == 0)
    )
    sides = amounts[: len(listed)], amounts[len(listed) :]
    pairs = [
        (for_axis(i, x.rank, listed, sides[0], 0), for_axis(i, x.rank, listed, sides[1], 0))
        for i in range(x.rank)
    ]
    leave_to_stock(
        not x.dtype.is_unsigned and (mode == "constant" or (mode == "edge" and _pads_an_image(x, pairs)))
    )
    # Stock passes the value through float64, which LLVM's JIT cannot round to bfloat16.
    leave_to_stock(x.dtype is not ops.BF16 or are_constant(value))
    fill = 0 if value is None or value.size == 0 else value
    if mode == "constant":
        grown = ops.pad(x, [(ops.maximum(before, 0), ops.maximum(after, 0)) for before, after in pairs], fill)
        for axis, (before, after) in enumerate(pairs):
            grown = ops.narrow(grown, axis, ops.maximum(-before, 0), before + x.shape[axis] + after)
        return grown
    for axis, (before, after) in enumerate(pairs):
        if (before, after) != (0, 0):
            x = _pad_from_within(x, axis, before, after, mode)
    return x


def _pads_an_image(x: Tensor, pairs: Sequence[tuple[Size, Size]]) -> bool:
    """Whether only the last two of four static axes are padded, each by less than its size."""
    within = all((n < size) is True for size, pair in zip(x.shape, pairs) for n in pair)
    return x.rank == 4 and x.is_static and pairs[0] == pairs[1] == (0, 0) and within


def _pad_from_within(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Negative pads crop first, and the padding repeats what is left."""
    first = ops.maximum(-before, 0)
    size = x.shape[axis] - first - ops.maximum(-after, 0)

    def elements(start: Size, count: Size) -> Tensor:
        position = ops.arange(count) + start
        if mode == "edge":
            source = ops.clip(position, 0, size - 1)
        elif mode == "wrap":
            source = position % size
        else:
            period = ops.maximum(2 * size - 2, 1)
            source = ops.minimum(position % period, period - position % period)
        return ops.take(x, source + first, axis)

    if isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0:
        # Copying the middle is several times as fast as gathering it.
        return ops.concat([elements(-before, before), x, elements(size, after)], axis)
    return elements(-ops.maximum(before, 0), before + x.shape[axis] + after)


@rules.rule(
    "Pad",
    (1, 2),
    reason="stock mishandles negative pads, and most forms of the modes other than constant",
    witness='(float[1,4] x) => (float[1,2] y) { y = Pad<pads=[0, -1, 0, -1], mode="edge">(x) }',
    witness_opset=10,
)
def pad_by_attributes(
    x: Tensor, *, mode: str, value: float, pads: list[int] | None = None, paddings: list[int] | None = None
) -> Tensor:
    return ops.onnx("Pad", x, ops.constant(pads or paddings or []), ops.constant(value, x.dtype), mode=mode)


@rules.rule(
    "CenterCropPad",
    18,
    reason="stock does not pad a dynamic dim, and needs the result's sizes in its type",
    witness="(float[n3,4] x, int64[2] s = {5, 2}) => (float[?,?] y) { y = CenterCropPad(x, s) }",
)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: list[int] | None) -> Tensor:
    listed = range(x.rank) if axes is None else axes
    for axis, wanted in zip(map(x.axis, listed), ops.with_shape(shape, [len(listed)]).ints()):
        missing = ops.maximum(wanted - x.shape[axis], 0)
        padded = ops.pad(x, [(missing // 2, missing - missing // 2), *[(0, 0)] * (x.rank - axis - 1)])
        x = ops.narrow(padded, axis, ops.maximum(x.shape[axis] - wanted, 0) // 2, wanted)
    return x
