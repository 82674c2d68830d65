"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.sampling import image_shape


@recipe("Upsample")
def upsample(d: Draw) -> None:
    shape = [*d.integers(2, 1, 2), *d.integers(2, 1, 4)]
    if d.version == 1:
        x, (height, width) = image_shape(d, shape, None), d.integers(2, 1, 3)
        d.node(x, height_scale=float(height), width_scale=float(width), mode=d.maybe("nearest"))
        d.expect(x.repeat(height, 2).repeat(width, 3))
        return
    mode = d.pick(None, "nearest", "linear")
    scales = [1, 1, *(d.pick(1, 1.5, 2, 2, 3) for _ in range(2))]
    d.node(image_shape(d, shape, mode), scales=np.array(scales, np.float32), mode=mode)


@recipe("Resize")
def resize(d: Draw) -> None:
    mode = d.pick(None, "nearest", "linear", "linear", "cubic" if d.version > 10 else "linear")
    lead, spatial = d.pick((2, 2), (2, 2), (2, 2), (0, 2), (2, 1), (2, 3), (0, 1 if d.version > 10 else 2))
    shape = d.integers(lead, 1, 2) + d.integers(spatial, 2, 6 if spatial < 3 else 3)
    rank = len(shape)
    axes = d.maybe([lead + i for i in d.sample(spatial, spatial)], 0.4) if d.has("axes") else None
    listed = axes or list(range(rank))
    transforms = [
        None,
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ]
    transform = d.pick(
        *transforms,
        *["half_pixel_symmetric"] * (d.version >= 19),
        *["tf_half_pixel_for_nn"] * (d.version == 11 and mode == "nearest"),
    )
    # Before opset 13, an operand that is not used is an empty tensor.
    unused = d.constant(np.zeros(0, np.float32)) if d.version == 11 else None
    named: dict[str, Any] = {"roi": unused, "scales": unused}
    if d.version == 10 or d.chance():
        named["scales"] = np.array(
            [d.pick(0.5, 0.75, 1, 1.5, 2, 2, 2.5) if i >= lead else 1 for i in listed], np.float32
        )
    else:
        named["sizes"] = [d.integer(1, 8) if i >= lead else shape[i] for i in listed]
        named["keep_aspect_ratio_policy"] = (
            d.pick(None, "stretch", "not_larger", "not_smaller") if axes else None
        )
    if transform == "tf_crop_and_resize":
        bounds = [d.pick(0, 0.23, -0.27) * (i >= lead) for i in listed] + [
            d.pick(0.71, 0.93, 1.19) if i >= lead else 1 for i in listed
        ]
        named |= {"roi": np.array(bounds, np.float32), "extrapolation_value": d.maybe(7.0)}
    if mode == "cubic":
        named |= {"cubic_coeff_a": d.maybe(-0.5), "exclude_outside": d.flag()}
    if mode in (None, "nearest"):
        named["nearest_mode"] = d.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        named["antialias"] = d.pick(None, 0, 1)
    d.node(
        image_shape(d, shape, mode),
        mode=mode,
        coordinate_transformation_mode=transform,
        axes=axes and [d.signed(axis, rank) for axis in axes],
        **named,
    )
