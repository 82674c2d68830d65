"""The window of a convolution or a pool."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tmpatch.testing import Draw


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
