"""Layers that go through several kernels, and the IR that must hold none."""

import subprocess

import numpy as np
import pytest
from iree.compiler.tools.binaries import find_tool

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case
from tmpatch.backends.mlir.pipeline import find_ops

BLOCK = """g (float[N,8,H,W] x, float[16,8,3,3] a, float[16,1,3,3] d, float[8,16,1,1] p, float[16] b) => (y)
    <float[4] twice = {1, 1, 2, 2}> {
    c = Conv<pads=[1,1,1,1]>(x, a, b) r = Relu(c) e = Conv<pads=[1,1,1,1], strides=[2,2], group=16>(r, d)
    m = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(e) v = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(e)
    s = Add(m, v) q = Conv(s, p) j = Concat<axis=1>(q, s) u = Resize(j, "", twice) y = GlobalAveragePool(u) }"""
ATTENTION = """g (float[B,S,3,4] x, float[12,12] w) => (y) <int64[3] flat = {0, 0, 12}> {
    q = Transpose<perm=[0,2,1,3]>(x) k = Transpose<perm=[0,2,3,1]>(x) s = MatMul(q, k) p = Softmax(s)
    e = Exp(q) v = MatMul(p, e) t = Transpose<perm=[0,2,1,3]>(v) r = Reshape(t, flat) y = MatMul(r, w) }"""


def conv(x, w, attributes=""):
    return make_case(
        f"g (float[{x}] x, float[{w}] w) => (y) {{ y = Conv<{attributes}>(x, w) }}".replace("<>", ""),
        dims={"L": 11},
    )


def test_every_form_of_convolution():
    rng = np.random.default_rng(0)
    codes = {
        "x": rng.integers(0, 256, (1, 4, 5, 5), np.uint8),
        "w": rng.integers(0, 256, (6, 2, 3, 3), np.uint8),
    }
    integers = """g (uint8[1,4,5,5] x, uint8[6,2,3,3] w) => (y) <uint8 z = {200}>
        { y = ConvInteger<group=2, pads=[1,1,1,1]>(x, w, z, z) }"""
    cases = [
        conv("1,4,L", "5,4,3", "strides=[2]"),
        conv("1,3,9,9", "5,3,3,3", "dilations=[2,1], pads=[1,1,1,1]"),
        conv("2,4,3,4,L", "6,2,2,2,2", "group=2"),
        make_case(integers, codes),
        make_case(BLOCK.replace("N,8,H,W", "2,8,8,8")),
        make_case(BLOCK, dims={"N": 2, "H": 5, "W": 7}),
        make_case(ATTENTION, dims={"B": 2, "S": 70}),
    ]
    assert_all_match(cases, to="iree-cpu")


@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_the_portable_ir_has_no_kernel_and_compiles_for_a_gpu(device, tmp_path):
    module = tmpatch.import_onnx(as_model(ATTENTION.replace("B,S", "2,8")), target="iree")
    assert not find_ops(module, "stream.executable")
    source, output = tmp_path / "model.mlir", tmp_path / "model.vmfb"
    source.write_text(str(module))
    command = [find_tool("iree-compile"), source, f"--iree-hal-target-device={device}", "-o", output]
    subprocess.run(command, check=True)
    assert device.encode() in output.read_bytes()


def test_the_gradient_of_a_max_pool_goes_to_the_first_largest():
    model = as_model(
        """g (float[N,17,H,W] x, float[N,17,P,Q] g) => (float[N,17,H,W] dx) {
        p = MaxPool<kernel_shape=[3,2], strides=[2,1], dilations=[1,2], pads=[1,1,1,0]>(x)
        m = Mul(p, g) y = ReduceSum<keepdims=0>(m)
        dx = ai.onnx.preview.training.Gradient<xs=["x"], zs=["g"], y="y">(x, g) }""",
        {"": 21, "ai.onnx.preview.training": 1},
    )
    session, rng = tmpatch.Session(model), np.random.default_rng(0)
    for batch, height, width in ((1, 1, 2), (2, 8, 5), (3, 5, 9)):
        x = rng.integers(0, 3, (batch, 17, height, width)).astype(np.float32)  # with many ties
        g = rng.integers(1, 9, (batch, 17, (height + 1) // 2, width - 1)).astype(np.float32)
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 0)], constant_values=-np.inf)
        expected = np.zeros_like(padded)
        for n, c, i, j in np.ndindex(g.shape):
            dy, dx = divmod(padded[n, c, 2 * i : 2 * i + 3, j : j + 3 : 2].argmax(), 2)
            expected[n, c, 2 * i + dy, j + 2 * dx] += g[n, c, i, j]
        np.testing.assert_array_equal(session.run(None, {"x": x, "g": g})[0], expected[:, :, 1:-1, 1:])
