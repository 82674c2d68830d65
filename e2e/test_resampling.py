"""Resizing, sampling, regions and spectra."""

import ml_dtypes
import numpy as np
import pytest

from e2e.harness import assert_all_match, assert_matches, make_case, single_node
from e2e.nodes import case, drawn, floats, op_count

X = floats(1, 2, 5, 4)
SCALES = np.array([1, 1, 1.5, 2], np.float32)


def test_drawn_forms():
    ops = """Resize Upsample GridSample AffineGrid DeformConv RoiAlign MaxRoiPool
        DFT STFT HannWindow HammingWindow BlackmanWindow MelWeightMatrix"""
    assert_all_match(drawn(ops.split(), 2))


def test_every_version_of_resizing():
    assert_all_match(
        [
            case("Upsample", X, opset=7, scales=SCALES.tolist()),
            case("Upsample", X, SCALES, opset=9, mode="linear", constants=(1,)),
            case("Resize", X, SCALES, opset=10, mode="linear", dynamic={0: [None] * 4}),
            case("Resize", X, None, None, np.array([2, 3]), axes=[2, 3], mode="cubic", antialias=1),
        ]
    )


def test_a_grid_far_outside_reads_zeros():
    grid = np.array([[[[1e9, 0], [0, -1e9]]]], np.float32)
    assert_all_match([case("GridSample", X, grid, expected=np.zeros((1, 2, 1, 2), np.float32))])


def test_cubic_sampling_of_a_volume_is_a_loop():
    inputs = [floats(2, 2, 4, 3, 2), floats(2, 2, 1, 3, 3)]
    assert_all_match([case("GridSample", *inputs, mode="cubic", dynamic=True)])
    cubic, linear = (
        op_count(single_node("GridSample", inputs, mode=mode)[0]) for mode in ("cubic", "linear")
    )
    assert cubic < 2 * linear


def test_each_way_to_transform():
    def spectrum(length, **options):
        x = floats(1, length, 1)
        y = np.fft.fft(x[..., 0].astype(np.float64))
        return case("DFT", x, expected=np.stack([y.real, y.imag], -1).astype(np.float32), **options)

    assert_all_match([spectrum(12, opset=17), spectrum(600), spectrum(521)])


@pytest.mark.parametrize(
    "node",
    [
        lambda n: single_node(
            "Resize", [floats(1, 1, n, n), None, SCALES], constants=(2,), antialias=1, mode="linear"
        ),
        lambda n: single_node("RoiAlign", [X, floats(n, 4), np.zeros(n, np.int64)], output_height=2),
        lambda n: single_node(
            "STFT", [floats(1, 40 * n, 1), np.array(20), floats(40)], constants=(1,), onesided=0
        ),
    ],
    ids=["Resize", "RoiAlign", "STFT"],
)
def test_ir_does_not_grow_with_the_input(node):
    assert op_count(node(64)[0]) == op_count(node(640)[0])


def test_deformable_convolution_of_bfloat16_with_a_bias():
    shapes = [(1, 2, 1, 4), (4, 1, 1, 2), (1, 8, 1, 4), (4,)]
    inputs = [floats(*shape).astype(ml_dtypes.bfloat16) for shape in shapes]
    options = {"opset": 22, "group": 2, "offset_group": 2, "pads": [0, 0, 0, 1]}
    (wide,) = make_case(
        *single_node("DeformConv", [x.astype(np.float32) for x in inputs], **options)
    ).expected
    assert_matches(*single_node("DeformConv", inputs, **options), expected=wide.astype(ml_dtypes.bfloat16))
