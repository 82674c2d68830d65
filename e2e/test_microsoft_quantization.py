"""onnxruntime's quantised ops, against its kernels.

Fed weights that meet uint8 inputs are uint8 or of 7 bits: without VNNI, its uint8 by int8 kernel saturates.
"""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from e2e.codes import I8, U8, Operands, contrib
from e2e.harness import assert_all_match, assert_refused, make_case, single_node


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


def product_cases():
    d = Operands()
    a, a_scale, a_zero = d.quantized(U8, 2, 3, 8)
    b, b_scales, b_zeros, bias = d.codes(U8, 8, 12), d.scales(12), d.codes(U8, 12), d.floats(12)
    yield contrib(
        "MatMulIntegerToFloat", [a, b, a_scale, b_scales, a_zero, b_zeros, bias], dynamic={0: [None, None, 8]}
    )
    yield contrib("MatMulIntegerToFloat", [a, b, b_scales, a_scale])
    yield contrib("DynamicQuantizeMatMul", [d.floats(2, 3, 8), b, b_scales, b_zeros, bias], dynamic=True)
    yield contrib(
        "DynamicQuantizeMatMul", [d.floats(8), d.codes(I8, 8, 5) // 2, d.scales()], constants=[1, 2]
    )
    yield contrib("MatMulInteger16", [d.codes(np.int16, 2, 3) // 4, d.codes(np.int16, 3, 2)])
    left, c = [a[0], a_scale, a_zero], d.codes(np.int16, 12).astype(np.int32)
    yield contrib("QGemm", [*left, b.T, b_scales, b_zeros, c, *d.parameters(U8, 0.3)], transB=1, alpha=0.7)
    yield contrib(
        "QGemm", [*d.quantized(I8, 8, 3), *d.quantized(I8, 8, 12), c[:3, None]], transA=1, dynamic=True
    )
    image, filters = d.quantized(U8, 1, 5, 6, 4), d.quantized(U8, 6, 2, 3, 3)
    yield contrib(
        "QLinearConv",
        [*image, *filters, *d.parameters(U8, 0.4), c[:6]],
        channels_last=1,
        group=2,
        pads=[1, 0, 0, 2],
    )
    projection = [a, b, bias, a_scale / 8, b_scales]
    yield contrib("QAttention", [*projection, np.int32([3, 2]), a_zero, b_zeros], num_heads=2)
    yield contrib(
        "QAttention",
        [*projection, None, a_zero, b_zeros, d.floats(2, 2, 2, 4, 2)],
        num_heads=2,
        unidirectional=1,
        outputs=2,
    )
    ids = np.int32([[1, 4, 0], [2, 2, 3]])
    tables = [d.codes(U8, *shape) for shape in ((5, 4), (3, 4), (2, 4), (4,), (4,))]
    parameters = [*(d.scales() for _ in tables), *(d.codes(U8) for _ in tables)]
    yield contrib(
        "QEmbedLayerNormalization",
        [ids, ids % 2, *tables, np.int32([[1, 1, 0], [1, 1, 1]]), *parameters],
        outputs=2,
    )


def recurrent_cases():
    d = Operands()
    for direction, ways, each in (("bidirectional", 2, ()), ("reverse", 1, (12,))):
        weights = [d.codes(I8, ways, width, 12) // 2 for width in (5, 3)]
        parameters = [x for _ in weights for x in (d.scales(ways, *each), np.zeros((ways, *each), I8))]
        state = [d.floats(ways, 2, 3) for _ in range(2)]
        inputs = [d.floats(4, 2, 5), *weights, d.floats(ways, 24), None, *state, None, *parameters]
        yield contrib(
            "DynamicQuantizeLSTM",
            inputs,
            hidden_size=3,
            direction=direction,
            outputs=3,
            dynamic={0: [None, None, 5]},
        )


def nbits(d, bits, depth, zeros=None, groups=None, dtype=np.float32, block_size=16, **attributes):
    blocks = -(-depth // block_size)
    if zeros is not None:
        zeros = d.codes(U8, 5, -(-blocks * bits // 8)) if zeros is U8 else d.floats(5, blocks) + 4
    weights = [
        d.codes(U8, 5, blocks, block_size * bits // 8),
        d.scales(5, blocks, dtype=dtype),
        zeros,
        groups,
    ]
    return contrib(
        "MatMulNBits",
        [d.floats(2, 3, depth, dtype=dtype), *weights, d.floats(5, dtype=dtype)],
        constants=range(1, 6),
        dynamic={0: ["batch", "tokens", depth]},
        **{"K": depth, "N": 5, "bits": bits, "block_size": block_size, **attributes},
    )


def nbits_cases():
    d = Operands()
    for bits in (2, 4, 8):
        yield nbits(d, bits, 40, U8)
        yield nbits(d, bits, 64, block_size=32, accuracy_level=4)
    yield nbits(d, 4, 40, U8, accuracy_level=4)
    yield nbits(d, 4, 48, np.float32, accuracy_level=4)
    yield nbits(
        d, 4, 48, np.float32, d.rng.permutation(np.arange(48, dtype=np.int32) // 16), accuracy_level=4
    )
    yield nbits(d, 4, 32, dtype=np.float16)
    omitted = [d.floats(2, 16), np.zeros((0, 1, 8), U8), d.scales(0), None, None, d.floats(3)]
    yield contrib("MatMulNBits", omitted, K=16, N=3, block_size=16)
    for kind in (0, 1):
        inputs = [d.floats(2, 19), d.codes(U8, 48), d.scales(6, near=1)]
        yield contrib("MatMulBnb4", inputs, K=19, N=5, block_size=16, quant_type=kind)
    # onnxruntime's CPU kernels contradict their schemas on these two: they ignore packed zero points
    # if there is a g_idx, and read the weights as transposed whatever transB says.
    inputs = [np.ones((1, 32), np.float32), np.full((1, 2, 8), 0x55, U8), np.float32([[1, 10]]), U8([[0x31]])]
    groups = np.int32([0] * 4 + [1] * 28)
    yield contrib(
        "MatMulNBits", [*inputs, groups], K=32, N=1, block_size=16, expected=np.float32([[4 * 4 + 28 * 20]])
    )
    inputs = [np.float32([[1, 10]]), U8([0xF0, 0x7F, 0xF0]), np.float32([2])]
    yield contrib(
        "MatMulBnb4",
        inputs,
        K=3,
        N=2,
        block_size=16,
        quant_type=1,
        transB=0,
        expected=np.float32([[22, 18, -20]]),
    )


def gather_cases():
    d, indices = Operands(), np.int64([[3, -1, 40], [0, 17, -41]])
    for bits, zeros in ((2, d.codes(U8, 20, 1)), (4, None), (4, d.codes(U8, 20, 2)), (8, d.codes(U8, 20, 3))):
        inputs = [d.codes(U8, 20, 5 * bits), indices, d.scales(20, 3), zeros]
        yield contrib(
            "GatherBlockQuantized", inputs, bits=bits, block_size=16, constants=[0, 2, 3], dynamic=True
        )
    for t, gather_axis, quantize_axis in (
        (ml_dtypes.int4, 0, 1),
        (ml_dtypes.uint4, 1, 1),
        (ml_dtypes.int4, 1, 0),
    ):
        shape = (20, 2) if quantize_axis else (2, 20)
        inputs = [d.codes(t, 20, 20), indices, d.scales(*shape), d.codes(t, *shape) if gather_axis else None]
        yield contrib(
            "GatherBlockQuantized",
            inputs,
            block_size=16,
            gather_axis=gather_axis,
            quantize_axis=quantize_axis,
            constants=[0, 2, 3],
        )
    inputs = [d.floats(20, 5, dtype=ml_dtypes.float8_e4m3fn), indices, d.scales(1, 1)]
    yield contrib("GatherBlockQuantized", inputs, block_size=0, constants=[0, 2])


@pytest.mark.parametrize(
    "cases", [elementwise_cases, reducing_cases, product_cases, recurrent_cases, nbits_cases, gather_cases]
)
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


def test_the_input_is_rounded_to_int8_only_beside_constant_weights():
    """Every weight is 1, and 0.003 is less than half of a step of 1 / 127."""
    inputs = [np.float32([[1] + [0.003] * 15]), np.full((1, 1, 8), 0x99, U8), np.float32([[1]])]
    attributes = {"K": 16, "N": 1, "block_size": 16, "accuracy_level": 4}
    cases = [contrib("MatMulNBits", inputs, constants=constants, **attributes) for constants in ([1, 2], [])]
    assert [case.expected[0].item() for case in cases] == pytest.approx([1, 1.045])
    assert_all_match(cases)


def lstm_operands(lengths=None):
    d = Operands()
    weights = [d.codes(I8, 1, width, 12) // 2 for width in (5, 3)]
    return [d.floats(3, 2, 5), *weights, None, lengths, None, None, None, *[d.scales(1), I8([0])] * 2]


def test_steps_past_every_sequence_do_not_widen_the_range_of_an_lstm_input():
    inputs = lstm_operands(np.int32([2, 2]))
    inputs[0][2] = 1000
    assert_all_match(
        contrib("DynamicQuantizeLSTM", inputs, hidden_size=3, direction=direction, outputs=3)
        for direction in ("forward", "reverse")
    )


def test_the_oracle_runs_an_lstm_of_which_only_some_signed_weights_are_constant():
    case = contrib(
        "DynamicQuantizeLSTM", lstm_operands(), hidden_size=3, constants=[1, 9], oracle="onnxruntime"
    )
    assert_all_match([case])


def test_packed_weights_are_right_under_iree():
    assert_all_match([nbits(Operands(), 4, 64, U8)], backend="iree")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"bits": 3}, "2, 4 and 8 bits"),
        ({"block_size": 24}, "power of two"),
        ({"weight_prepacked": 1}, "GPU"),
    ],
)
def test_other_layouts_are_refused(attributes, words):
    d = Operands()
    inputs = [d.floats(1, 16), d.codes(U8, 2, 1, 8), d.scales(2, 1)]
    attributes = {"K": 16, "N": 2, "block_size": 16, **attributes}
    assert_refused(
        single_node("MatMulNBits", inputs, domain="com.microsoft", opset=1, **attributes)[0], words
    )
