"""Ops that slide a window: convolutions and pooling."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import Draw, recipe


@dataclass
class Window:
    """A kernel that fits in `sizes`, and the attributes that describe it."""

    sizes: list[int]
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str | None

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "auto_pad": self.auto_pad,
            "strides": self.strides if max(self.strides) > 1 else None,
            "dilations": self.dilations if max(self.dilations) > 1 else None,
            "pads": self.pads if any(self.pads) else None,
        }

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * dilation + 1 for k, dilation in zip(self.kernel, self.dilations)]

    @property
    def padding(self) -> list[int]:
        return [before + after for before, after in zip(self.pads, self.pads[len(self.sizes) :])]

    @property
    def same(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")

    @property
    def same_pads(self) -> list[int]:
        totals = [
            (math.ceil(n / s) - 1) * s + span - n for n, s, span in zip(self.sizes, self.strides, self.spans)
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return less + more if self.auto_pad == "SAME_UPPER" else more + less

    def forbid_negative_pads(self) -> None:
        """With a stride past the kernel, the formula for SAME pads goes below zero."""
        if self.same:
            self.strides = [min(s, span) for s, span in zip(self.strides, self.spans)]

    @property
    def positions(self) -> list[int]:
        """The output's size, for explicit pads."""
        return [
            (n + pad - span) // s + 1
            for n, pad, span, s in zip(self.sizes, self.padding, self.spans, self.strides)
        ]


def window(d: Draw, rank: int | None = None) -> Window:
    rank, is_contrib = rank or d.pick(1, 2, 2, 2, 3), d.schema is None
    kernel = d.integers(rank, 1, 3 if rank < 3 else 2)
    strides = d.integers(rank, 1, d.pick(1, 2, 3))
    dilations = d.integers(rank, 1, d.pick(1, 2) if is_contrib or d.has("dilations") else 1)
    auto_pad = (
        d.pick(None, None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        if is_contrib or d.has("auto_pad")
        else None
    )
    padded = auto_pad in (None, "NOTSET") and d.chance(0.7)
    pads = [d.integer(0, k - 1) if padded else 0 for k in kernel * 2]
    if d.chance(0.4):
        pads = pads[:rank] * 2
    sizes = [
        (k - 1) * dilation + d.integer(1, 4 if rank < 3 else 2) for k, dilation in zip(kernel, dilations)
    ]
    return Window(sizes, kernel, strides, dilations, pads, auto_pad)


def convolution(d: Draw) -> tuple[list[int], list[int], dict[str, Any]]:
    """The shapes of a convolution's input and weights, and its attributes."""
    w, group = window(d), d.pick(1, 1, 2, 3)
    batch, inner, outer = d.integers(3, 1, 2)
    attributes = {
        **w.attributes,
        "group": group if group > 1 else d.maybe(1),
        "kernel_shape": d.maybe(w.kernel),
    }
    return [batch, inner * group, *w.sizes], [outer * group, inner, *w.kernel], attributes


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


@recipe("Col2Im")
def col2im(d: Draw) -> None:
    w = window(d, d.pick(2, 2, 3))
    shape = [d.integer(1, 2), d.integer(1, 2) * math.prod(w.kernel), math.prod(w.positions)]
    dtype = d.dtype(among=[t for t in d.allowed("T") if t.kind != "b"])
    d.node(d.values(shape, dtype), image_shape=w.sizes, block_shape=w.kernel, **w.attributes)


@recipe("AveragePool LpPool MaxPool")
def pool(d: Draw) -> None:
    w, dtype = window(d), d.dtype()
    w.sizes = [max(n, 2) for n in w.sizes]
    w.forbid_negative_pads()
    shape = [*d.integers(2, 1, 2), *w.sizes]
    with_indices = d.op == "MaxPool" and d.version >= 8 and d.chance(0.4)
    x = d.values(shape, dtype, *((-128, 255) if dtype.kind in "iu" else (-3, 3)))
    p = d.pick(None, 1, 2, 3)
    d.results(
        x,
        outputs=[True, with_indices],
        kernel_shape=w.kernel,
        count_include_pad=d.flag(),
        ceil_mode=d.flag() if w.auto_pad in (None, "NOTSET") else None,
        storage_order=d.flag() if with_indices else None,
        p=p and (float(p) if d.version == 1 else p),
        **w.attributes,
    )
    if w.same and max(w.dilations) > 1:  # Both oracles work these pads out without the dilations.
        d.restate(auto_pad=None, pads=w.same_pads)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d: Draw) -> None:
    x, p = d.values(d.shape(3, empty=False), d.dtype()), d.pick(None, 1, 2, 3)
    d.node(x, p=p and (float(p) if d.version == 1 else p))
    if d.op == "GlobalLpPool":
        sums = (np.abs(x.astype(float)) ** (p or 2)).sum(tuple(range(2, x.ndim)), keepdims=True)
        d.expect((sums ** (1 / (p or 2))).astype(x.dtype))


@recipe("MaxUnpool")
def max_unpool(d: Draw) -> None:
    rank = d.pick(1, 2, 2, 3)
    kernel, sizes, lead = d.integers(rank, 2, 3), d.integers(rank, 1, 2), d.integers(2, 1, 2)
    strides, pads = d.maybe(kernel, 0.8), d.maybe([d.integer(0, k - 2) for k in kernel] + [0] * rank, 0.3)
    full = lead + [
        (n - 1) * s + k - pad
        for n, s, k, pad in zip(sizes, strides or [1] * rank, kernel, pads or [0] * rank)
    ]
    planes, plane = math.prod(lead), math.prod(full[2:])
    indices = [np.array(d.sample(plane, math.prod(sizes))) + i * plane for i in range(planes)]
    d.node(
        d.values(lead + sizes, d.dtype()),
        np.reshape(indices, lead + sizes),
        output_shape=d.maybe(full, 0.3),
        kernel_shape=kernel,
        strides=strides,
        pads=pads,
    )
