"""DeformConv: a convolution whose taps are moved by data."""

from __future__ import annotations

import math

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.windows import window


@recipe("DeformConv")
def deform_conv(d: Draw) -> None:
    w, dtype = window(d, 2), d.dtype()
    batch, group, offset_group, outer = d.integers(4, 1, 2)
    channels, taps = 2 * d.integer(1, 2), offset_group * math.prod(w.kernel)
    d.node(
        d.values([batch, channels, *w.sizes], dtype),
        d.values([outer * group, channels // group, *w.kernel], dtype, -1, 1),
        d.values([batch, taps * 2, *w.positions], dtype, -2, 2),
        d.maybe(d.values([outer * group], dtype)),
        d.maybe(d.values([batch, taps, *w.positions], dtype, 0, 1)),
        group=group,
        offset_group=offset_group,
        kernel_shape=d.maybe(w.kernel),
        **w.attributes,
    )
