"""onnxruntime's ops around a product of 8-bit codes.

Fed weights that meet uint8 inputs are uint8 or of 7 bits: without VNNI, its uint8 by int8 kernel saturates.
"""

import numpy as np
import pytest

from e2e.codes import I8, U8, Operands, contrib
from e2e.harness import assert_all_match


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


def lstm_operands(lengths=None):
    d = Operands()
    weights = [d.codes(I8, 1, width, 12) // 2 for width in (5, 3)]
    return [d.floats(3, 2, 5), *weights, None, lengths, None, None, None, *[d.scales(1), I8([0])] * 2]


@pytest.mark.parametrize("cases", [product_cases, recurrent_cases])
def test_matches_onnxruntime(cases):
    assert_all_match(cases())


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
