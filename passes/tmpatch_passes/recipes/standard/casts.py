"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import FLOATS, PLAIN, Draw, recipe, type_code


def _castable(d: Draw, source: np.dtype, target: np.dtype) -> np.ndarray:
    """A float out of an integer type's range has no defined cast."""
    if source in FLOATS and target.kind in "iu":
        info = np.iinfo(target)
        high = min(d.pick(5, 3e9, 1e19), info.max * 0.98, 6e4 if source == np.float16 else np.inf)
        return d.values(d.shape(), source, 0 if target.kind == "u" else -high, high)
    return d.awkward(d.sometimes_large(d.shape()), source)


@recipe("Cast CastLike", widen=False)
def cast(d: Draw) -> None:
    narrow = [dtype for dtype in d.allowed("T2") if dtype not in PLAIN]
    if narrow and d.chance(0.4):
        _narrow_round_trip(d, d.pick(*narrow))
        return
    source, target = d.dtype("T1"), d.dtype("T2")
    x = _castable(d, source, target)
    if d.op == "CastLike":
        d.node(x, d.values(d.shape(0, 2), target))
    elif d.version == 1:
        d.node(x, to={"float32": "FLOAT", "float64": "DOUBLE"}.get(target.name, target.name.upper()))
        d.expect(x.astype(target))
    else:
        d.node(x, to=type_code(target))


def _narrow_round_trip(d: Draw, narrow: np.dtype) -> None:
    """Narrow types stay inside the graph: cast to one, perhaps move the data, and cast back."""
    shape, source = d.sometimes_large(d.shape()), d.dtype("T1", FLOATS)
    options: dict[str, Any] = {}
    if "int" in narrow.name:
        half = 2 ** (int(narrow.name[-1]) - 1)
        low, high = (0, 2 * half - 1) if narrow.name[0] == "u" else (-half, half - 1)
        x = d.values(shape, np.int64, low, high).astype(d.pick(source, np.dtype(np.int32)))
    elif "e8m0" in narrow.name:
        x = d.values(shape, source, 0.01, 40)
        options = {"round_mode": d.pick(None, "up", "down", "nearest"), "saturate": d.flag()}
    elif narrow.name.startswith("float8"):
        x = d.sprinkle(d.awkward(shape, source), [460.0, -500.0, 6e4, 0.001, 0.0146, 17.0, 19.0])
        options = {"saturate": d.flag()}
    else:
        x = d.values(shape, source, -8, 8)
    if d.chance(0.2):
        y = d.constant(x.astype(np.float32).astype(narrow))
    elif d.op == "CastLike":
        y = d.node(x, np.ones(1, np.float32).astype(narrow), **options)
    else:
        y = d.node(x, to=type_code(narrow), **options)
    if d.opset >= 21 and narrow.name in ("int4", "uint4", "float8_e4m3fn", "float8_e5m2") and d.chance(0.3):
        y = d.node(y, op=d.pick("Transpose", "Identity"))
    d.node(y, op="Cast", to=type_code(d.pick(np.float32, source)))
