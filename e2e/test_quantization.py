"""The standard's quantised ops. Scales are arbitrary, so the order of the float operations matters."""

import ml_dtypes
import numpy as np
import pytest

from e2e.codes import I8, U8, Operands, case
from e2e.harness import assert_all_match, assert_matches, assert_refused, make_case, single_node
from tmpatch.pipeline import to_bytecode
from tmpatch.run.front import Front
from tmpatch.run.oracles import onnxruntime_outputs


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


def product_cases():
    d = Operands()
    a, b = d.codes(U8, 2, 3, 8), d.codes(U8, 8, 5)
    yield case("MatMulInteger", [a, b])
    yield case("MatMulInteger", [a[0], b, U8(200), U8(131)])
    yield case("MatMulInteger", [a, b, U8(200), d.codes(U8, 5)], dynamic=True)
    yield case("MatMulInteger", [a, d.codes(I8, 8, 5), U8(255), I8(-128)], constants=[1, 3])
    rows = d.codes(U8, 3)
    yield case("MatMulInteger", [a[0], b, rows], expected=(a[0].astype(np.int32) - rows[:, None]) @ b)
    for t in (U8, I8):
        right = [d.codes(t, 16, 30), d.scales(30), d.codes(t, 30)]
        yield case(
            "QLinearMatMul", [*d.quantized(t, 2, 20, 16), *right, *d.parameters(t, 0.4)], dynamic=t is U8
        )
        filters = [d.codes(t, 4, 2, 3, 2), d.scales(4), np.full(4, 5, t)]
        inputs = [*d.quantized(t, 2, 4, 9, 8), *filters, *d.parameters(t, 0.4), np.int32([900, -5, 0, 77])]
        yield case("QLinearConv", inputs, group=2, pads=[1, 0, 2, 1], dilations=[1, 2], dynamic=t is U8)
    x, w = d.codes(U8, 1, 2, 5, 5), d.codes(U8, 2, 2, 3, 3)
    yield case("ConvInteger", [x, w, U8(200), U8(131)], pads=[1, 1, 1, 1])
    yield case(
        "ConvInteger",
        [x, w, U8(200), U8([7, 250])],
        auto_pad="SAME_UPPER",
        strides=[2, 2],
        oracle="reference",
    )
    yield case("ConvInteger", [x[:, :, 0], w[:, :1, 0], U8(200)], group=2, pads=[2, 0])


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


@pytest.mark.parametrize("cases", [linear_cases, narrow_cases, product_cases, chain_cases])
def test_matches(cases):
    assert_all_match(cases())


def test_is_right_under_iree():
    d = Operands()
    inputs = [*d.quantized(U8, 1, 2, 5, 5), *d.quantized(U8, 3, 2, 3, 3), *d.parameters(U8, 0.4)]
    assert_matches(
        *single_node("QLinearConv", inputs, pads=[1, 1, 1, 1], constants=range(1, 8)), backend="iree"
    )


def test_weights_stay_packed():
    d = Operands()
    inputs = [d.codes(ml_dtypes.int4, 256, 256), d.scales(256, 2)]
    module, _ = Front()(single_node("DequantizeLinear", inputs, block_size=128, constants=[0, 1])[0])
    assert len(to_bytecode(module)) < 256 * 256


def test_parameters_of_dynamic_size_are_for_the_whole_tensor_if_it_lacks_the_axis():
    parameters, dynamic = [np.float32([0.5]), I8([3])], {1: [None], 2: [None]}
    assert_all_match(
        [
            case("QuantizeLinear", [np.float32([1, 2]), *parameters], dynamic=dynamic, expected=I8([5, 7])),
            case("DequantizeLinear", [I8(7), *parameters], dynamic=dynamic, expected=np.float32(2)),
        ]
    )


def test_the_oracle_does_not_saturate():
    inputs = [np.full((1, 64), 255, U8), np.full((64, 1), 127, I8)]
    assert (
        onnxruntime_outputs(*single_node("MatMulInteger", inputs, constants=[1]))[0].item() == 64 * 255 * 127
    )


def test_scales_must_fit_their_blocks():
    d = Operands()
    model, _ = single_node("DequantizeLinear", [d.codes(I8, 2, 8), d.scales(2, 3)], block_size=4)
    assert_refused(model, r"must have the shape \[2, 2\]")


def test_qlinear_conv_rounds_a_tie_before_it_adds_an_odd_zero_point():
    half, one, zero = np.float32(0.5), np.float32(1), np.int8(0)
    inputs = [np.int8([[[29, 31]]]), half, zero, np.int8([[[1]]]), one, zero, one, np.int8(93)]
    assert_all_match([make_case(*single_node("QLinearConv", inputs), expected=np.int8([[[107, 109]]]))])
