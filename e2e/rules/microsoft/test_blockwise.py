"""Weights of a few bits, with a scale for each block."""

import ml_dtypes
import numpy as np
import pytest

from e2e.codes import U8, Operands, contrib
from e2e.harness import assert_all_match, assert_refused, single_node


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
    yield nbits(d, 4, 600, U8, block_size=512, accuracy_level=4)
    yield nbits(d, 8, 1024, block_size=1024, accuracy_level=4)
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


@pytest.mark.parametrize("cases", [nbits_cases, gather_cases])
def test_matches_onnxruntime(cases):
    assert_all_match(cases())


def test_the_input_is_rounded_to_int8_only_beside_constant_weights():
    """Every weight is 1, and 0.003 is less than half of a step of 1 / 127."""
    inputs = [np.float32([[1] + [0.003] * 15]), np.full((1, 1, 8), 0x99, U8), np.float32([[1]])]
    attributes = {"K": 16, "N": 1, "block_size": 16, "accuracy_level": 4}
    cases = [contrib("MatMulNBits", inputs, constants=constants, **attributes) for constants in ([1, 2], [])]
    assert [case.expected[0].item() for case in cases] == pytest.approx([1, 1.045])
    assert_all_match(cases)


def test_packed_weights_are_right_under_iree():
    assert_all_match([nbits(Operands(), 4, 64, U8)], to="iree")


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
