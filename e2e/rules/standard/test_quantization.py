"""Between floats and codes."""

import ml_dtypes
import numpy as np
import pytest

from e2e.codes import I8, U8, Operands, case
from e2e.harness import assert_all_match, assert_matches, assert_refused, make_case, single_node
from tmpatch.backends.mlir.pipeline import to_bytecode
from tmpatch.testing.trial import import_case


def linear_cases():
    d = Operands()
    for t, shape, attributes in (
        (U8, (), {"opset": 10}),
        (I8, (5,), {"opset": 13, "axis": -2, "dynamic": True}),
        (np.uint16, (2, 3, 4), {"block_size": 2}),
        (np.int16, (2, 5, 2), {"block_size": 3, "axis": 2, "dynamic": True}),
    ):
        scale, zero = d.scales(*shape), d.codes(t, *shape)
        yield case("QuantizeLinear", [d.floats(2, 5, 4), scale, zero], **attributes)
        yield case("DequantizeLinear", [d.codes(t, 2, 5, 4), scale, zero], **attributes)
    ties = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -np.inf])
    yield case("QuantizeLinear", [ties, np.float32(1), I8(3)], expected=I8([3, 5, 5, 3, 1, 127, -128]))
    # 2049 is no float16, so the quotient rounds to 2048 there.
    for precision, code in ((1, 2049), (10, 2048)):
        inputs = [np.float32([2049]), np.float32(1)]
        yield case(
            "QuantizeLinear", inputs, opset=23, output_dtype=5, precision=precision, expected=np.int16([code])
        )
    inputs = [d.codes(ml_dtypes.int4, 3, 5), d.scales(3, 2, dtype=np.float16), d.codes(ml_dtypes.int4, 3, 2)]
    yield case("DequantizeLinear", inputs, block_size=4, constants=[0, 2])
    for x in (d.floats(30, 40), abs(d.floats(7)), np.zeros(3, np.float32)):
        yield case("DynamicQuantizeLinear", [x], outputs=3, dynamic=True)


def narrow_cases():
    x = np.float32([0.3, -1.7, 2.5, 5.2, -7.9, 600, 7e4])
    for code, saturate in ((21, 1), (22, 1), (25, 1), (26, 1), (17, 1), (17, 0), (19, 0), (20, 1), (23, 1)):
        text = f"""g (float[7] x, float s) => (float[7] y) {{
            q = QuantizeLinear<output_dtype={code}, saturate={saturate}>(x, s)
            y = DequantizeLinear(q, s) }}"""
        yield make_case(text, {"x": x, "s": np.float32(0.5)}, opset=25, oracle="reference")


def chain_cases():
    """Stock would fuse each of these ops with the DequantizeLinear before it."""
    for call in (
        "Conv<pads=[1,1,1,1]>(f, v, b)",
        "MatMul(f, f)",
        "Relu(f)",
        "MaxPool<kernel_shape=[2,2]>(f)",
        "Add(f, f)",
    ):
        yield make_case(f"""g (float[1,2,4,4] x, int8[2,2,3,3] w, float[2] b) => (float[?,?,?,?] y)
            <float s = {{0.0213}}, uint8 z = {{131}}, float[2] t = {{0.0117, 0.0071}}, int8[2] o = {{3, -9}}> {{
            q = QuantizeLinear(x, s, z)
            f = DequantizeLinear(q, s, z)
            v = DequantizeLinear<axis=0>(w, t, o)
            r = {call}
            p = QuantizeLinear(r, s, z)
            y = DequantizeLinear(p, s, z) }}""")


@pytest.mark.parametrize("cases", [linear_cases, narrow_cases, chain_cases])
def test_matches(cases):
    assert_all_match(cases())


@pytest.mark.parametrize("to", ["linalg", "iree", "iree-cpu", "tosa", "stablehlo"])
def test_ties_nan_and_saturation_are_exact(to):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 124.5, 125.5, 1e30, np.inf, -1e30, -np.inf, np.nan] * 4)
    text, expected = "", []
    for index, dtype in enumerate((np.int8, np.uint8, np.int16)):
        limits = np.iinfo(dtype)
        codes = np.fmin(np.fmax(np.rint(x) + 3, limits.min), limits.max)
        expected += [codes.astype(dtype), codes - 3]
        text += (
            f"q{index} = QuantizeLinear(x, s, z{index})  y{index} = DequantizeLinear(q{index}, s, z{index}) "
        )
    model = f"""g (float[48] x)
        => (int8[48] q0, float[48] y0, uint8[48] q1, float[48] y1, int16[48] q2, float[48] y2)
        <float s = {{1}}, int8 z0 = {{3}}, uint8 z1 = {{3}}, int16 z2 = {{3}}> {{ {text} }}"""
    outcome = assert_matches(model, {"x": x}, expected=expected, opset=21, to=to)
    for got, wanted in zip(outcome.outputs, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_weights_stay_packed():
    d = Operands()
    inputs = [d.codes(ml_dtypes.int4, 256, 256), d.scales(256, 2)]
    module, _ = import_case(single_node("DequantizeLinear", inputs, block_size=128, constants=[0, 1])[0])
    assert len(to_bytecode(module)) < 256 * 256


def test_parameters_of_dynamic_size_are_for_the_whole_tensor_if_it_lacks_the_axis():
    parameters, dynamic = [np.float32([0.5]), I8([3])], {1: [None], 2: [None]}
    assert_all_match(
        [
            case("QuantizeLinear", [np.float32([1, 2]), *parameters], dynamic=dynamic, expected=I8([5, 7])),
            case("DequantizeLinear", [I8(7), *parameters], dynamic=dynamic, expected=np.float32(2)),
        ]
    )


def test_scales_must_fit_their_blocks():
    d = Operands()
    model, _ = single_node("DequantizeLinear", [d.codes(I8, 2, 8), d.scales(2, 3)], block_size=4)
    assert_refused(model, r"must have the shape \[2, 2\]")
