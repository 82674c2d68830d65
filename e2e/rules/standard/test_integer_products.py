"""Products and convolutions of codes, each one op on int32."""

import numpy as np

from e2e.codes import I8, U8, Operands, case
from e2e.harness import assert_all_match, assert_matches, make_case, single_node
from tmpatch.testing.oracles import onnxruntime_outputs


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


def test_matches():
    assert_all_match(product_cases())


def test_is_right_under_iree():
    d = Operands()
    inputs = [*d.quantized(U8, 1, 2, 5, 5), *d.quantized(U8, 3, 2, 3, 3), *d.parameters(U8, 0.4)]
    assert_matches(*single_node("QLinearConv", inputs, pads=[1, 1, 1, 1], constants=range(1, 8)), to="iree")


def test_the_oracle_does_not_saturate():
    inputs = [np.full((1, 64), 255, U8), np.full((64, 1), 127, I8)]
    assert (
        onnxruntime_outputs(*single_node("MatMulInteger", inputs, constants=[1]))[0].item() == 64 * 255 * 127
    )


def test_qlinear_conv_rounds_a_tie_before_it_adds_an_odd_zero_point():
    half, one, zero = np.float32(0.5), np.float32(1), np.int8(0)
    inputs = [np.int8([[[29, 31]]]), half, zero, np.int8([[[1]]]), one, zero, one, np.int8(93)]
    assert_all_match([make_case(*single_node("QLinearConv", inputs), expected=np.int8([[[107, 109]]]))])
