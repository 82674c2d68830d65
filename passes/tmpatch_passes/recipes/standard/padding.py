"""Pad and CenterCropPad."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("Pad")
def pad(d: Draw) -> None:
    mode = d.pick(None, "constant", "reflect", "edge", "wrap" if d.version >= 19 else "edge")
    filled = mode in (None, "constant")
    shape, dtype = d.shape(1, 4, empty=filled), d.dtype()
    axes = d.maybe(d.axes(len(shape))) if d.has("axes") else None
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    pads = [d.pick(0, d.integer(0, min(n - 1, 3) if mode == "reflect" else 3)) for n in sizes * 2]
    if d.version > 1 and mode in (None, "constant", "edge") and d.chance(0.25):
        at = d.integer(0, len(pads) - 1)
        pads[at] = -((sizes * 2)[at] // 2)
    value = d.maybe(d.awkward([], dtype)) if filled else None
    x = d.awkward(shape, dtype)
    # onnx's checker rejects constant axes of type int32.
    given = d.input(np.array(axes, np.int32), static=True) if axes and d.chance(0.15) else axes
    d.node(x, pads=pads, paddings=pads, mode=mode, value=value, constant_value=value, axes=given)
    if d.version == 1:
        widths = np.reshape(pads, (2, -1)).T
        d.expect(np.pad(x, widths, constant_values=value or 0) if filled else np.pad(x, widths, mode))  # type: ignore[call-overload]


@recipe("CenterCropPad")
def center_crop_pad(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axes = d.maybe(d.axes(len(shape)))
    d.node(d.awkward(shape, d.dtype()), shape=d.values([len(axes or shape)], d.dtype(1), 1, 6), axes=axes)
