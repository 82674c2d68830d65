"""Resize and Upsample, one axis at a time. Positions are worked out in float32, as onnxruntime does."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.checks import choice, require_none
from tmpatch_passes.lib.interpolation import filter_weight, neighbours, to_index, total
from tmpatch_passes.lib.windows import Ints, along

rules = RuleSet("decompose-onnx-resize", "Resize and Upsample")

_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
# So near to half way that rounding the position must have been what broke the tie.
_TIE = 1e-6


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `old` to `new` elements. `crop` is the start and end of its region."""

    index: int
    old: Size
    new: Size
    scale: Tensor
    crop: tuple[Tensor, Tensor] | None = None

    @property
    def known_scale(self) -> float | None:
        known = self.scale.known
        return None if known is None or not self.scale.is_constant else float(known)

    @property
    def is_unchanged(self) -> bool:
        return self.known_scale == 1 and self.crop is None


@dataclass(frozen=True)
class _Method:
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None
    antialias: int = 0
    exclude_outside: int = 0
    cubic_a: float = -0.75
    fill: float = 0.0


def _real(size: Size) -> Tensor:
    return ops.constant(size).to(ops.F32)


def _by_scale(x: Tensor, index: int, scale: Tensor) -> _Axis:
    old = x.shape[index]
    if scale.is_constant:
        if not 0 < (factor := float(scale.numpy())) < np.inf:
            raise InvalidModel(f"a scale must be positive, but is {factor}")
        numerator, denominator = factor.as_integer_ratio()
        if denominator <= 64:
            return _Axis(index, old, old * numerator // denominator, scale)
    else:
        require_none(~(scale > 0), "a scale must be positive")
    return _Axis(index, old, ops.maximum((_real(old) * scale).to(ops.I64).item(), 0), scale)


def _by_sizes(x: Tensor, indices: Sequence[int], sizes: Sequence[Size], policy: str) -> list[_Axis]:
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise InvalidModel(f"the sizes {list(sizes)} must not be negative")
    olds = [x.shape[index] for index in indices]
    for old, new in zip(olds, sizes):
        if old != new:
            ops.require((old > 0) | (new < 1), "an empty axis cannot grow")
    scales = [ops.constant(1.0) if old == new else _real(new) / _real(old) for old, new in zip(olds, sizes)]
    if choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller") != "stretch":
        scale = functools.reduce(ops.minimum if policy == "not_larger" else ops.maximum, scales)
        sizes, scales = [(_real(old) * scale + 0.5).to(ops.I64).item() for old in olds], [scale] * len(olds)
    return [_Axis(*fields) for fields in zip(indices, olds, sizes, scales)]


def _positions(axis: _Axis, transform: str, dtype: DType) -> Tensor:
    """Where in the input each element of the result lies."""
    i, scale = ops.arange(axis.new, dtype), axis.scale.to(dtype)
    old, new = (ops.constant(size).to(dtype) for size in (axis.old, axis.new))
    if axis.crop is not None:
        start, end = (bound.to(dtype) for bound in axis.crop)
        spread = start * (old - 1) + i * (end - start) * (old - 1) / ops.maximum(new - 1, 1)
        return ops.where(new > 1, spread, (start + end) * 0.5 * (old - 1))
    if transform == "asymmetric":
        return i / scale
    if transform == "align_corners":
        return i * (old - 1) / ops.maximum(new - 1, 1)
    centre = (i + 0.5) / scale
    if transform == "tf_half_pixel_for_nn":
        return ops.where(ops.equal(scale, 1), i, centre)
    if transform == "half_pixel_symmetric":
        return old / 2 * (1 - new / (scale * old)) + centre - 0.5
    return ops.where(new > 1, centre - 0.5, 0.0) if transform == "pytorch_half_pixel" else centre - 0.5


def _nearest(position: Tensor, axis: _Axis, rounding: str | None) -> Tensor:
    low, high = ops.floor(position), ops.ceil(position)
    if rounding is None:  # Before opset 11 the spec is silent, and this is what onnxruntime does.
        return ops.where(axis.scale < 1, high, low)
    if rounding in ("floor", "ceil"):
        return low if rounding == "floor" else high
    beyond_half = position - low - 0.5
    return ops.where(
        beyond_half > _TIE if rounding == "round_prefer_floor" else beyond_half >= -_TIE, high, low
    )


def _interpolate(x: Tensor, axis: _Axis, position: Tensor, method: _Method) -> Tensor:
    indices, weights = zip(*neighbours(position, method.mode, method.cubic_a))
    held = [ops.clip(index, 0, axis.old - 1) for index in indices]
    if method.exclude_outside:
        kept = [ops.where(ops.equal(a, b), weight, 0.0) for a, b, weight in zip(indices, held, weights)]
        weights = tuple(weight / total(kept) for weight in kept)
    return total(
        ops.take(x, index, axis.index) * along(weight, axis.index, x.rank)
        for index, weight in zip(held, weights)
    )


def _antialias(x: Tensor, axis: _Axis, position: Tensor, method: _Method) -> Tensor:
    """Interpolate with a filter that is as much wider as the result is smaller."""
    scale = ops.clip(axis.scale, 0.5 / _real(ops.maximum(axis.old, 1)), 1.0)
    reach = to_index(ops.ceil((1 if method.mode == "linear" else 2) / scale)).item()
    reach = ops.maximum(reach, 1)
    index = to_index(ops.floor(position))[:, None] + (ops.arange(2 * reach) + (1 - reach))
    weight = filter_weight(abs(index.to(x.dtype) - position[:, None]) * scale, method.mode, method.cubic_a)
    held = ops.clip(index, 0, axis.old - 1)
    if method.exclude_outside:
        weight = ops.where(ops.equal(index, held), weight, 0.0)
    weight = weight / weight.sum(1, keepdims=True)
    return (ops.take(x, held, axis.index) * along(weight, axis.index, x.rank + 1)).sum(axis.index + 1)


def _resample(x: Tensor, axis: _Axis, method: _Method) -> Tensor:
    if method.mode == "nearest":
        index = to_index(_nearest(_positions(axis, method.transform, ops.F32), axis, method.rounding))
        return ops.take(x, ops.clip(index, 0, axis.old - 1), axis.index)
    shrinks = axis.known_scale is None or axis.known_scale < 1
    filtered = _antialias if method.antialias and shrinks else _interpolate
    return filtered(x, axis, _positions(axis, method.transform, x.dtype), method)


def _resample_if_changed(x: Tensor, axis: _Axis, method: _Method) -> Tensor:
    """For a batch or channel axis, which nearly always stays: a weight of 0 would still spread a NaN."""
    same = ops.equal(axis.scale, 1)
    if axis.crop is not None:
        same = same & ops.equal(axis.crop[0], 0) & ops.equal(axis.crop[1], 1)
    shape = (*x.shape[: axis.index], axis.new, *x.shape[axis.index + 1 :])
    return ops.with_shape(ops.cond(same, lambda: [x], lambda: [_resample(x, axis, method)])[0], shape)


def _resize(x: Tensor, axes: Sequence[_Axis], method: _Method) -> Tensor:
    axes, y = [axis for axis in axes if not axis.is_unchanged], x
    if method.mode != "nearest" and axes:
        y = x.widen() if x.dtype.is_float else x.to(ops.F32 if x.dtype.bits <= 8 else ops.F64)
    # Gathering along an inner axis is slow, so do that while the tensor is at its smallest.
    grows = all((axis.known_scale or 1) >= 1 for axis in axes)
    for axis in sorted(axes, key=lambda axis: axis.index, reverse=grows):
        is_spatial = axis.index >= min(2, x.rank - 2) or method.mode == "nearest"
        y = (_resample if is_spatial else _resample_if_changed)(y, axis, method)
    if y.dtype.is_float and not x.dtype.is_float:
        y = _to_integer(y, x.dtype, truncate=method.mode == "linear" and not method.antialias)
    for axis in axes:
        if axis.crop is not None:
            position = _positions(axis, method.transform, ops.F32)
            outside = (position < 0) | (position > axis.old - 1)
            y = ops.where(along(outside, axis.index, y.rank), ops.constant(method.fill).to(y.dtype), y)
    return y


def _to_integer(y: Tensor, dtype: DType, truncate: bool) -> Tensor:
    """Rounds as onnxruntime does, except that an error in the last bit never costs a whole step."""
    y = ops.rint(y * 1024) / 1024 if truncate else ops.floor(y + 0.5)
    return ops.clip(y, float(dtype.lowest), float(dtype.highest)).to(dtype)


def _elements(name: str, values: Tensor, count: int) -> list[Tensor]:
    if values.rank != 1 or (isinstance(values.size, int) and values.size != count):
        raise InvalidModel(f"{name} must be a list of {count} numbers, but is {values}")
    values = ops.with_shape(values, [count])
    return [values[i] for i in range(count)]


@rules.rule("Resize", (11, 13, 18, 19))
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Ints,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str,
) -> Tensor:
    method = _Method(
        choice("mode", mode, "nearest", "linear", "cubic"),
        choice("coordinate_transformation_mode", coordinate_transformation_mode, *_TRANSFORMS),
        choice("nearest_mode", nearest_mode, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        antialias,
        exclude_outside,
        cubic_coeff_a,
        extrapolation_value,
    )
    indices = [x.axis(axis) for axis in axes or range(x.rank)]
    if len(set(indices)) != len(indices):
        raise InvalidModel(f"the axes {axes} repeat")
    if sizes is not None and sizes.size != 0:
        if scales is not None and isinstance(scales.size, int) and scales.size:
            raise InvalidModel("it must have scales or sizes, but has both")
        wanted = [size.item() for size in _elements("sizes", sizes, len(indices))]
        changes = _by_sizes(x, indices, wanted, keep_aspect_ratio_policy)
    elif scales is not None:
        changes = [_by_scale(x, *pair) for pair in zip(indices, _elements("scales", scales, len(indices)))]
    else:
        raise InvalidModel("it must have scales or sizes, but has neither")
    if method.transform == "tf_crop_and_resize" and roi is not None and roi.size != 0:
        bounds = _elements("roi", roi, 2 * len(indices))
        changes = [_cropped(*each) for each in zip(changes, bounds, bounds[len(indices) :])]
    elif method.transform == "tf_crop_and_resize":
        changes = [_cropped(axis, ops.constant(0.0), ops.constant(1.0)) for axis in changes]
    return _resize(x, changes, method)


def _cropped(axis: _Axis, start: Tensor, end: Tensor) -> _Axis:
    is_whole = start.is_constant and end.is_constant and start.numpy() == 0 and end.numpy() == 1
    if is_whole and axis.is_unchanged:
        return axis
    return _Axis(axis.index, axis.old, axis.new, axis.scale, (start, end))


def _upsample(x: Tensor, scales: Tensor, mode: str) -> Tensor:
    method = _Method(choice("mode", "linear" if mode == "bilinear" else mode, "nearest", "linear"))
    axes = [_by_scale(x, *pair) for pair in enumerate(_elements("scales", scales, x.rank))]
    return _resize(x, axes, method)


@rules.rule("Resize", 10)
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    return _upsample(x, scales, mode)


@rules.rule("Upsample", (9, 10))
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    return _upsample(x, scales, mode)


@rules.rule("Upsample", (1, 7))
def upsample_by_attributes(
    x: Tensor, *, mode: str, scales: list[float] | None, height_scale: float | None, width_scale: float | None
) -> Tensor:
    return _upsample(x, ops.constant(scales or [1.0, 1.0, height_scale, width_scale], ops.F32), mode)
