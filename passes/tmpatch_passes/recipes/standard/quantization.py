"""Between floats and codes.

Scales are powers of two, so that rounding is the same everywhere.
"""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, PLAIN, Draw, recipe, type_code
from tmpatch_passes.recipes.lib.quantization import codes, granularity, scales


def _zero_point(d: Draw, shape: list[int], dtype: np.dtype) -> np.ndarray:
    shifted = "int" in dtype.name and dtype != np.int32
    return codes(d, shape, dtype) if shifted else np.zeros(shape, dtype)


@recipe("QuantizeLinear", widen=False)
def quantize(d: Draw) -> None:
    assert d.schema is not None
    shape = d.shape(empty=False)
    source = d.dtype(0, FLOATS if d.version >= 19 else PLAIN)
    target = d.pick(*d.allowed(d.schema.inputs[2].type_str), np.dtype(np.uint8), np.dtype(np.int8))
    each, named = granularity(d, shape)
    x = d.values(shape, source, *d.pick((-3, 3), (-40, 40)))
    zero = _zero_point(d, each, target)
    implied = d.chance(0.3) and (target == np.uint8 or d.has("output_dtype"))
    scale = d.parameter(scales(d, each, source if d.version >= 19 else np.float32))
    y = d.node(
        x,
        scale,
        None if implied else zero,
        saturate=d.flag() if target.name.startswith("float8") else None,
        output_dtype=type_code(target) if implied else None,
        precision=d.maybe(type_code(np.float32), 0.3),
        **named,
    )
    if target not in PLAIN:
        d.node(y, op="Cast", to=type_code(np.float32))


@recipe("DequantizeLinear", widen=False)
def dequantize(d: Draw) -> None:
    assert d.schema is not None
    shape = d.sometimes_large(d.shape(empty=False))
    source = d.pick(*d.allowed(d.schema.inputs[0].type_str), np.dtype(np.uint8), np.dtype(np.int8))
    each, named = granularity(d, shape)
    real = d.dtype(1, FLOATS if source.itemsize == 1 else FLOATS[:1])
    d.node(
        codes(d, shape, source),
        d.parameter(scales(d, each, real)),
        d.maybe(_zero_point(d, each, source), 0.7),
        output_dtype=d.maybe(type_code(d.pick(real, np.float32)), 0.3),
        **named,
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d: Draw) -> None:
    low, high = d.pick((-3, 3), (0.5, 4), (-5, -1))
    d.results(np.asarray(d.rng.uniform(low, high, d.shape(empty=False)), np.float32), outputs=3)
