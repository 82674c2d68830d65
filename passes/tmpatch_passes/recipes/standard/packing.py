"""Ops on the bits of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import PLAIN, Draw, recipe, type_code

# Elements and bytes in a block.
_GGUF = {
    "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34),
    "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210), "q8_k": (256, 292), "iq2_xxs": (256, 66), "iq2_xs": (256, 74), "iq3_xxs": (256, 98),
    "iq1_s": (256, 50), "iq4_nl": (32, 18), "iq3_s": (256, 110), "iq2_s": (256, 82), "iq4_xs": (256, 136),
    "iq1_m": (256, 56), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
    "q1_0": (128, 18), "q2_0": (64, 18),
}  # fmt: skip


@recipe("BitCast", widen=False)
def bit_cast(d: Draw) -> None:
    source = d.dtype("T1")
    target = d.pick(*(t for t in PLAIN if t.itemsize == source.itemsize and t.kind != "b"))
    x = d.values(d.shape(), target).view(source) if source.kind in "iu" else d.values(d.shape(), source)
    d.node(x, to=type_code(target))


@recipe("Pack Unpack")
def packing(d: Draw) -> None:
    shape, word = d.shape(1, 3), d.pick(np.dtype(np.uint8), np.dtype(np.uint32))
    axis = d.maybe(d.axis(len(shape)))
    at = -1 if axis is None else axis
    shape[at] = count = d.integer(0, 11)
    bits = d.maybe(d.integer(1, 8), 0.6)
    radix, group = (2**bits, 1) if bits else (d.pick(3, 5, 6, 255), d.integer(1, 5))
    named: dict[str, Any] = {"bits": bits} if bits else {"radix": radix, "group_size": group}
    x = d.values(shape, np.uint8, 0, radix - 1)
    if d.op == "Pack":
        d.node(x, axis=axis, output_type=type_code(word) if word == np.uint32 else d.maybe(2), **named)
    else:  # Not every word is a valid group of codes, so the words come from Pack.
        d.node(
            d.node(x, op="Pack", axis=axis, output_type=type_code(word), **named),
            count=count,
            axis=axis,
            **named,
        )


@recipe("DequantizePacked")
def dequantize_packed(d: Draw) -> None:
    name, rows = d.pick(*_GGUF), d.integer(1, 2)
    elements, size = _GGUF[name]
    payload = d.rng.integers(0, 256, rows * size).astype(np.uint8)
    payload[1::2] &= 0xBF  # Keeps half-precision scales finite and small.
    d.node(
        payload,
        format=f"gguf:{name}",
        shape=d.pick([rows, elements], [rows * elements]),
        output_dtype=d.maybe(type_code(d.dtype("T"))),
    )
