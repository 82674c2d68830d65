"""Fourier transforms, their windows, and the mel filter bank."""

import numpy as np

from e2e.harness import assert_all_match, single_node
from e2e.nodes import case, drawn, floats, op_count


def test_drawn_forms():
    assert_all_match(
        drawn(["DFT", "STFT", "HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"], 2)
    )


def test_each_way_to_transform():
    def spectrum(length, **options):
        x = floats(1, length, 1)
        y = np.fft.fft(x[..., 0].astype(np.float64))
        return case("DFT", x, expected=np.stack([y.real, y.imag], -1).astype(np.float32), **options)

    assert_all_match([spectrum(12, opset=17), spectrum(600), spectrum(521)])


def test_ir_does_not_grow_with_the_input():
    def node(n):
        return single_node(
            "STFT", [floats(1, 40 * n, 1), np.array(20), floats(40)], constants=(1,), onesided=0
        )

    assert op_count(node(64)[0]) == op_count(node(640)[0])
