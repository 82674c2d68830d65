"""Ops from codes to codes, as onnxruntime's quantiser writes them in its QOperator format."""

import numpy as np
import pytest
from onnx import helper

from e2e.codes import I8, U8, Operands, contrib
from e2e.harness import assert_all_match, make_case, single_node


def elementwise_cases():
    d = Operands()
    for t in (U8, I8):
        for op in ("QLinearAdd", "QLinearMul"):
            yield contrib(
                op,
                [*d.quantized(t, 40, 1, 50), *d.quantized(t, 6, 50), *d.parameters(t, 0.05)],
                dynamic=t is U8,
            )
        yield contrib("QLinearSigmoid", [*d.quantized(t, 900), *d.parameters(t, 0.005)])
        yield contrib("QLinearLeakyRelu", [*d.quantized(t, 900), *d.parameters(t)], alpha=0.2)
    halves = [
        d.codes(U8, 64),
        np.float32(0.5),
        U8(0),
        d.codes(U8, 64),
        np.float32(0.5),
        U8(200),
        np.float32(1),
        U8(3),
    ]
    yield contrib("QLinearAdd", halves)
    yield contrib("QLinearMul", [halves[0] % 8, *halves[1:]])
    yield contrib(
        "QLinearWhere", [d.floats(3, 1) > 0, *d.quantized(U8, 3, 40), *d.quantized(U8, 40), *d.parameters(U8)]
    )
    parts = [*d.quantized(I8, 2, 30), *d.quantized(I8, 2, 50)]
    yield contrib("QLinearConcat", [*d.parameters(I8), *parts], axis=-1, dynamic=True)
    yield contrib("QuantizeLinear", [d.floats(2, 3), d.scales(3, near=1e-4), d.codes(np.uint16, 3)], axis=1)
    yield contrib("DequantizeLinear", d.quantized(np.int16, 2, 3))


def reducing_cases():
    d = Operands()
    for t, opset, lowest in ((U8, 13, 0), (I8, 11, -128)):
        inputs = [*d.quantized(t, 4, 5, 6), np.float32(1 / 256), t(lowest)]
        model, feeds = single_node("QLinearSoftmax", inputs, domain="com.microsoft", opset=1, axis=1)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        yield make_case(model, feeds)
    for last in (0, 1):
        yield contrib(
            "QLinearGlobalAveragePool",
            [*d.quantized(U8, 2, 5, 4, 6), *d.parameters(U8)],
            channels_last=last,
            dynamic=bool(last),
        )
    x, *same = d.quantized(U8, 2, 6, 9, 8)
    for attributes in (
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "channels_last": 1, "dynamic": True},
        {
            "kernel_shape": [3, 3],
            "pads": [1, 1, 1, 1],
            "strides": [2, 2],
            "count_include_pad": 1,
            "ceil_mode": 1,
        },
        {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [9, 8]},
    ):
        yield contrib("QLinearAveragePool", [x, *same, *same], **attributes)
    # onnxruntime has no kernel for this one.
    inputs = [U8([[2, 4, 9], [10, 10, 13]]), np.float32(0.5), U8(2), np.float32(0.25), U8(1)]
    yield contrib("QLinearReduceMean", inputs, axes=[-1], keepdims=0, expected=U8([7, 19]))


@pytest.mark.parametrize("cases", [elementwise_cases, reducing_cases])
def test_matches_onnxruntime(cases):
    assert_all_match(cases())


def test_a_mean_half_way_between_two_codes_rounds_to_the_even_one():
    x = U8([[6] * 7 + [7] * 7, [13] * 7 + [14] * 7])
    inputs = [x, np.float32(1), None, np.float32(1)]
    assert_all_match([contrib("QLinearReduceMean", inputs, axes=[1], keepdims=0, expected=U8([6, 14]))])


def test_a_window_that_turns_out_to_be_the_whole_image_rounds_as_a_global_pool():
    """A mean of 0.5 becomes 0 + 1 there, and elsewhere 1.5 becomes 2."""
    parameters = [np.float32(1), U8(0), np.float32(1), U8(1)]
    cases = [
        contrib("QLinearAveragePool", [U8([[row]]), *parameters], kernel_shape=[2], dynamic=True, **padding)
        for row, padding in (
            ([0, 1], {}),
            ([0, 1, 0], {}),
            ([0, 1], {"auto_pad": "SAME_UPPER", "strides": [2]}),
        )
    ]
    assert [case.expected[0].ravel().tolist() for case in cases] == [[1], [2, 2], [1]]
    assert_all_match(cases)
