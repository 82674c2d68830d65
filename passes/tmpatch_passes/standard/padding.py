"""Pad and CenterCropPad."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.axes import pads_by_axis

rules = RuleSet("decompose-onnx-padding", "Pad and CenterCropPad")


@rules.rule("Pad", (11, 13, 18, 19, 21, 23, 24, 25))
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise InvalidModel(f"{mode!r} is not a padding mode")
    pairs = pads_by_axis(x, pads, axes)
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


def _pad_from_within(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Negative pads crop first, and the padding repeats what is left."""
    first = ops.maximum(-before, 0)
    size = x.shape[axis] - first - ops.maximum(-after, 0)
    ops.require((size > 0) | (before + x.shape[axis] + after < 1), f"mode {mode!r} cannot pad an empty axis")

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


@rules.rule("Pad", (1, 2))
def pad_by_attributes(
    x: Tensor, *, mode: str, value: float, pads: list[int] | None = None, paddings: list[int] | None = None
) -> Tensor:
    return ops.onnx("Pad", x, ops.constant(pads or paddings or []), ops.constant(value, x.dtype), mode=mode)


@rules.rule("CenterCropPad", 18)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: list[int] | None) -> Tensor:
    listed = range(x.rank) if axes is None else axes
    for axis, wanted in zip(map(x.axis, listed), ops.with_shape(shape, [len(listed)]).ints()):
        missing = ops.maximum(wanted - x.shape[axis], 0)
        padded = ops.pad(x, [(missing // 2, missing - missing // 2), *[(0, 0)] * (x.rank - axis - 1)])
        x = ops.narrow(padded, axis, ops.maximum(x.shape[axis] - wanted, 0) // 2, wanted)
    return x
