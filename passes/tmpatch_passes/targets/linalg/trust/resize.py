"""What stock gets right and wrong of the ops in `standard/resize.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.windows import Ints
from tmpatch_passes.targets.linalg.target import linalg


def _known_scales(
    x: Tensor, y: Tensor, scales: Tensor | None, sizes: Tensor | None
) -> list[float | None] | None:
    """Each axis's scale, if it is static. None where stock cannot read the operand that gives them."""
    if sizes is None:
        return scales.numpy().tolist() if scales is not None and scales.is_literal else None
    if sizes.size == 0 or (sizes.is_constant and not sizes.is_literal):
        return None
    return [
        1 if old == new else new / old if isinstance(old, int) and isinstance(new, int) and old else None
        for old, new in zip(x.shape, y.shape)
    ]


def _is_exact(scale: float | None) -> bool:
    return bool(scale and scale % 1 in (0, 0.5, 0.25))


def _may_skip_a_neighbour(old: Size, new: Size, scale: float | None, transform: str) -> bool:
    """Stock takes `floor(place + 1)` for the next element. Just below a power of two, that rounds up."""
    if not (isinstance(old, int) and isinstance(new, int) and scale):
        return old != new and (transform == "align_corners" or not _is_exact(scale))
    steps, shift = np.arange(new, dtype=np.float32), np.float32(0 if transform == "asymmetric" else 0.5)
    if transform == "align_corners":
        places = steps * (np.float32(old - 1) / np.float32(max(new - 1, 1)))
    else:
        places = (steps + shift) / np.float32(scale) - shift
    places = places.clip(0, old - 1)
    return bool((np.floor(places + np.float32(1)) > np.floor(places) + 1).any())


@linalg.converts("Resize", versions=(11, 13, 18, 19))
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
    results: Sequence[Tensor],
) -> bool:
    if antialias or exclude_outside or extrapolation_value or cubic_coeff_a != -0.75:
        return False
    if x.rank < 3 or axes is not None or keep_aspect_ratio_policy != "stretch":
        return False
    known = _known_scales(x, results[0], scales, sizes)
    if known is None or known[:2] != [1, 1]:
        return False
    axis_facts = zip(x.shape, results[0].shape, known)
    if mode == "linear" and any(
        _may_skip_a_neighbour(*each, coordinate_transformation_mode) for each in axis_facts
    ):
        return False
    if mode != "nearest":
        transforms = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
        return x.rank == 4 and x.dtype is ops.F32 and coordinate_transformation_mode in transforms
    ties_are_exact = all(map(_is_exact, known))
    return (
        x.dtype.is_float
        and coordinate_transformation_mode in ("asymmetric", "half_pixel")
        and (nearest_mode in ("floor", "ceil") or ties_are_exact)
    )


linalg.fault(
    "Resize",
    "stock lacks antialias, axes, cropping and most ranks, and ignores keep_aspect_ratio_policy",
    witness="(float[1,1,4,4] x) => (float[1,1,2,2] y) <float[4] s = {1, 1, 0.5, 0.5}>"
    ' { y = Resize<mode="linear", antialias=1>(x, , s) }',
    rule="resize",
)
linalg.fault(
    "Resize",
    "stock converts Resize only from opset 11 on, where its operands differ",
    witness="(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, s) }",
    rule="resize_by_scales",
)


@linalg.converts("Upsample", versions=(9, 10))
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> bool:
    if mode != "nearest" or not (3 <= x.rank <= 5 and x.dtype.is_float and scales.is_literal):
        return False
    batch, channels, *spatial = scales.numpy().tolist()
    return bool(batch == channels == 1 and min(spatial) >= 1)


linalg.fault(
    "Upsample",
    "stock ignores the first two scales, and shifts linear results by half a pixel",
    witness="(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}>"
    ' { y = Upsample<mode="linear">(x, s) }',
    rule="upsample",
    opset=9,
)
linalg.fault(
    "Upsample",
    "stock does not convert these opsets",
    witness="(float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(x) }",
    rule="upsample_by_attributes",
)
