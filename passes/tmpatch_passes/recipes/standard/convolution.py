"""Conv, ConvTranspose and CausalConvWithState."""

from __future__ import annotations

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.windows import convolution, window


@recipe("Conv")
def conv(d: Draw) -> None:
    x, w, attributes = convolution(d)
    dtype = d.dtype()
    d.node(d.values(x, dtype), d.values(w, dtype, -1, 1), d.maybe(d.values(w[:1], dtype)), **attributes)


@recipe("ConvTranspose")
def conv_transpose(d: Draw) -> None:
    w, group, dtype = window(d), d.pick(1, 1, 2, 3), d.dtype()
    batch, inner, outer = d.integers(3, 1, 2)
    w.forbid_negative_pads()
    attributes = w.attributes
    if not w.same and d.chance(0.4):
        attributes["output_padding"] = [d.integer(0, s - 1) for s in w.strides]
    elif not any(w.pads) and w.auto_pad != "VALID" and d.version > 1 and d.chance(0.4):
        attributes["output_shape"] = [
            s * (n - 1) + span - d.integer(0, span - 1) for n, s, span in zip(w.sizes, w.strides, w.spans)
        ]
    d.node(
        d.values([batch, inner * group, *w.sizes], dtype),
        d.values([inner * group, outer, *w.kernel], dtype, -1, 1),
        d.maybe(d.values([outer * group], dtype)),
        group=group,
        kernel_shape=d.maybe(w.kernel),
        **attributes,
    )


@recipe("CausalConvWithState")
def causal_conv(d: Draw) -> None:
    dtype = d.dtype()
    batch, channels, kernel = d.integers(3, 1, 3)
    dilation = d.pick(None, 1, 2, 3) if d.has("dilation") else None
    past = d.values([batch, channels, (kernel - 1) * (dilation or 1)], dtype)
    d.results(
        d.values([batch, channels, d.integer(1, 5)], dtype),
        d.values([channels, 1, kernel], dtype, -1, 1),
        d.maybe(d.values([channels], dtype)),
        d.maybe(past),
        outputs=2,
        dilation=dilation,
        activation=d.pick(None, "none", "silu", "swish"),
    )
