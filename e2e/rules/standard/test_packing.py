"""BitCast, Pack, Unpack and DequantizePacked, against onnx.reference and NumPy's views."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from e2e.codes import U8, Operands, case
from e2e.harness import assert_all_match, assert_refused, make_case
from tmpatch_passes.lib.gguf import FORMATS


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def bit_cast(x, dtype):
    return case("BitCast", [x], opset=26, to=code(dtype), expected=x.view(dtype))


def wide_cases():
    d = Operands()
    for real, integer in (
        (np.float16, np.uint16),
        (ml_dtypes.bfloat16, np.int16),
        (np.float32, np.uint32),
        (np.float64, np.int64),
    ):
        info = ml_dtypes.finfo(real)
        edges = [0, -0.0, 1, -2, np.inf, -np.inf, np.nan, info.max, info.tiny, -info.smallest_subnormal]
        drawn = d.codes(integer, 2000).view(real)
        x = np.concatenate([np.array(edges, real), drawn[drawn == drawn]])
        yield bit_cast(x, integer)
        # There and back, so that the comparison is exact.
        text = f"""g ({np.dtype(integer)}[n] x) => ({np.dtype(integer)}[n] y) {{
            f = BitCast<to={code(real)}>(x) y = BitCast<to={code(integer)}>(f) }}"""
        yield make_case(text, {"x": x.view(integer)}, opset=26, expected=x.view(integer))
    yield bit_cast(d.floats(9, dtype=np.float16), ml_dtypes.bfloat16)
    yield bit_cast(d.codes(np.int64, 9), np.uint64)
    yield bit_cast(d.floats(9) > 0, np.int8)


def narrow_cases():
    for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"):
        real, patterns = getattr(ml_dtypes, f"float8_{name}"), np.arange(256, dtype=U8)
        patterns = patterns[~np.isnan(patterns.view(real))]
        text = f"""g (uint8[n] x) => (float[n] y, uint8[n] z) {{
            f = BitCast<to={code(real)}>(x) y = Cast<to=1>(f) z = BitCast<to=2>(f) }}"""
        yield make_case(
            text, {"x": patterns}, opset=26, expected=[patterns.view(real).astype(np.float32), patterns]
        )
    text = """g (uint8[16] x) => (int8[16] y) {
        n = Cast<to=21>(x) f = BitCast<to=23>(n) s = BitCast<to=22>(f) y = Cast<to=3>(s) }"""
    yield make_case(
        text, {"x": np.arange(16, dtype=U8)}, opset=26, expected=np.int8([*range(8), *range(-8, 0)])
    )


def packing_cases():
    d = Operands()
    for word, axis, grouping in (
        (U8, -1, {"bits": 3}),
        (np.uint32, 0, {"bits": 4}),
        (np.uint32, 1, {"radix": 3, "group_size": 5}),
        (U8, 1, {"radix": 6, "group_size": 24}),
    ):
        x = d.codes(U8, 11, 53) % (grouping.get("radix") or 1 << grouping["bits"])
        shared = {"opset": 29, "axis": axis, "oracle": "reference", "dynamic": word is U8, **grouping}
        packed = case("Pack", [x], output_type=code(word), **shared)
        yield packed
        yield case(
            "Unpack",
            [packed.expected[0], np.int64(x.shape[axis])],
            constants=[] if word is U8 else [1],
            **shared,
        )


def gguf_cases():
    d = Operands()
    for name, (elements, size, _) in FORMATS.items():
        payload = d.codes(U8, 6 * size)
        yield case(
            "DequantizePacked", [payload], opset=29, format=name, shape=[2, 3 * elements], oracle="reference"
        )
    yield case("DequantizePacked", [U8([])], opset=29, format="gguf:q4_0", shape=[0, 32], oracle="reference")


@pytest.mark.parametrize("cases", [wide_cases, narrow_cases, packing_cases, gguf_cases])
def test_matches(cases):
    assert_all_match(cases())


def test_a_wrong_count_is_refused():
    text = "g (uint8[3] x) => (uint8[n] y) <int64 c = {20}> { y = Unpack<bits=3>(x, c) }"
    assert_refused(text, "count does not match", opset=29)
