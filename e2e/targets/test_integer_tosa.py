"""Quantised networks under TOSA's profile pro_int: no float is left, and each op is within a step of onnxruntime's."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

import tmpatch
from e2e.harness import as_model, make_case
from e2e.quantizing import quantized
from tmpatch.driver.options import Options
from tmpatch.importer import load_model
from tmpatch.testing.batch import run_trials
from tmpatch_passes.targets.tosa.integer.values import Grid

INTEGERS = "tosa:profiles=pro_int:specification=1.0:extensions="
IMAGE = "g (float[1,4,7,8] x, float[1,4,7,8] z) => (y) "
CONSTANTS = """<float[4] twice = {1,1,2,2}, int64[4] sizes = {1,4,13,5}, int64[8] pads = {0,0,1,2,0,0,2,0},
    float low = {-0.5}, float high = {1}, int64[2] plane = {2,3}, int64[3] picks = {3,0,-1}, int64[1] one = {1},
    float[4] variance = {0.5, 1, 2, 3}>"""
QUANTIZED = [
    "y = Conv<pads=[1,0,1,2], strides=[2,3]>(x, w_6x4x3x2, b_6)",
    "y = Conv<group=4, dilations=[2,1]>(x, w_8x1x3x3, b_8)",
    'y = Conv<group=2, strides=[4,4], auto_pad="SAME_LOWER">(x, w_6x2x3x3)',
    "y = MatMul(x, w_8x5)",
    "t = Transpose<perm=[0,1,3,2]>(z) y = MatMul(x, t)",
    "f = Flatten<axis=2>(x) y = Gemm<transB=1>(f, w_5x56, b_5)",
    "y = Add(x, z)",
    "y = Add(x, b_4x1x1)",
    "y = Mul(x, z)",
    "y = Concat<axis=1>(x, z)",
    "y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0]>(x)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
    "y = Sigmoid(x)",
    "y = LeakyRelu<alpha=0.2>(x)",
    "y = Softmax<axis=1>(x)",
]
# The quantiser takes these only behind a quantised op, or leaves them in floats between two.
BETWEEN = [
    "b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,0,0], ceil_mode=1>(a)",
    "b = GlobalAveragePool(a)",
    'b = Resize<mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric">(a, "", twice)',
    'b = Resize<mode="nearest">(a, "", "", sizes)',
    'b = Resize<mode="linear">(a, "", twice)',
    'b = Resize<mode="linear", coordinate_transformation_mode="align_corners">(a, "", "", sizes)',
    "b = Pad(a, pads)",
    "b = Gather<axis=1>(a, picks)",
    "b = Tanh(a)",
    "b = HardSwish(a)",
    "e = Erf(a) s = Sub(e, low) b = Div(s, high)",
    "b = Clip(a, low, high)",
    "b = PRelu(a, s_4x1x1)",
    "b = ReduceMean(a, plane)",
    "b = ReduceSum<keepdims=0>(a, one)",
    "b = GlobalMaxPool(a)",
    "b = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(a)",
    "p, b = Split<axis=2, num_outputs=2>(a)",
    "b = DepthToSpace<blocksize=2>(a)",
]
ONLY_QDQ = [
    "y = ConvTranspose<strides=[2,2], pads=[1,1,0,1], output_padding=[1,0]>(x, w_4x3x3x3, b_3)",
    "y = ConvTranspose<group=2, dilations=[2,1], pads=[0,2,0,0]>(x, w_4x1x2x2)",
    "y = BatchNormalization(x, s_4, b_4, m_4, variance)",
    "y = InstanceNormalization(x, s_4, b_4)",
    "y = LayerNormalization(x, s_8, b_8)",
]
OTHER_RANKS = [
    "g (float[2,3,9] x) => (y) { y = Conv<pads=[1,1], strides=[2]>(x, w_4x3x3, b_4) }",
    "g (float[1,2,3,4,4] x) => (y) { y = Conv(x, w_3x2x2x2x2, b_3) }",
    "g (float[2,3,9] x) => (y) { a = Add(x, x) b = MaxPool<kernel_shape=[2]>(a) y = Concat<axis=0>(b, b) }",
    "g (float[2,1000] x) => (y) { y = Softmax(x) }",
]
NETWORK = """g (float[n,8,8,3] x) => (y, features) <float[4] twice = {1,1,2,2}> {
    t = Transpose<perm=[0,3,1,2]>(x)
    c = Conv<pads=[1,1,1,1], strides=[2,2]>(t, w_8x3x3x3, b_8) s = Sigmoid(c) silu = Mul(c, s)
    d = Conv<group=8, pads=[1,1,1,1]>(silu, w_8x1x3x3) r = Relu(d) features = Add(r, silu)
    joined = Concat<axis=1>(features, silu) p = AveragePool<kernel_shape=[2,2]>(joined)
    e = Conv(p, w_4x16x1x1) m = GlobalAveragePool(e) f = Flatten(m) y = Gemm(f, w_4x5, b_5) }"""


def single_ops(style):
    is_qdq = style.startswith("qdq")
    bodies, last = [*QUANTIZED, *ONLY_QDQ * is_qdq], "Transpose(b)" if is_qdq else "Concat<axis=0>(b, b)"
    bodies += [f"a = Add(x, z) {body} y = {last}" for body in BETWEEN]
    texts = [IMAGE + CONSTANTS + f"{{ {body} }}" for body in bodies] + OTHER_RANKS
    for text in texts:
        model = load_model(quantized(text, style), quantized_io=True)
        yield make_case(model, name=text.rpartition("{")[2])


def assert_within_a_step(cases, to=INTEGERS):
    expected = {case.name: case.expected for case in cases}
    runs = [replace(case, expected=None) for case in cases]
    faults = []
    for case, outcome in run_trials(runs, Options(to=to)):
        if outcome.status != "ran":
            faults.append(f"{case.name}: {outcome}")
            continue
        for got, want in zip(outcome.outputs, expected[case.name], strict=True):
            steps = np.abs(got.view(want.dtype).astype(int) - want)
            if got.shape != want.shape or steps.max() > 1 or (want.size > 50 and steps.mean() > 0.3):
                faults.append(
                    f"{case.name}: up to {steps.max()} steps off, and {steps.mean():.2f} on average"
                )
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("style", ["qdq-uint8-channels", "qoperator-int8-channels"])
def test_each_op_is_within_a_step(style):
    assert_within_a_step(list(single_ops(style)))


def hand_written(body, x, **constants):
    """As other quantisers write it. `d` is the real input, and `r` the real result."""
    model = as_model(f"""g (int8{list(x.shape)} x) => (y) <float s = {{0.05}}, int8 z = {{-7}}, float t = {{0.04}}>
        {{ d = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(r, t, z) }}""")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()
    )
    return make_case(model, {"x": x}, name=body)


def hand_written_cases():
    random, f32 = np.random.default_rng(0), np.float32
    x, w = (random.integers(-128, 128, shape, np.int8) for shape in ([1, 3, 6, 6], [3, 3, 1, 1]))
    rows = np.int8([[5] * 64, [5] * 63 + [6], [-128, 127] * 32, [127] * 63 + [-128], [0, 1] * 32])
    conv = "v = DequantizeLinear<axis=0>(w, u) c = Conv(d, v, b)"
    usual = {"w": w, "u": f32([0.004, 0.002, 0.001]), "b": f32([0.3, -1, 0])}
    ones = {"one": np.ones(64, f32)}
    return [
        hand_written(f"{conv} r = Relu(c)", x, **usual),
        hand_written(f"{conv} e = Add(c, d) r = Clip(e, l, h)", x, **usual, l=f32(0), h=f32(3)),
        hand_written(f"{conv} r = LeakyRelu(c)", x, **usual),
        # The bias of a dead channel does not fit int32 in its own steps.
        hand_written(f"{conv} r = Identity(c)", x, w=w, u=f32([1e-12, 0.002, 1e-30]), b=f32([2, 1, -0.4])),
        hand_written(
            "q = QuantizeLinear(f, s) v = DequantizeLinear(q, s) p = Transpose(v) r = MatMul(d, p)",
            x // 8,
            f=random.uniform(0, 1, [4, 6]).astype(f32),
        ),
        hand_written("q = QuantizeLinear(d, u) r = DequantizeLinear(q, u)", x, u=f32([0.11, 0.07, 0.03])),
        hand_written("r = LayerNormalization(d, one)", rows, **ones),
        hand_written("r = LayerNormalization<epsilon=0.1>(d, one)", rows, **ones),
        hand_written("p = Softmax(d) r = Mul(p, k)", rows, k=f32(5)),
    ]


def test_floats_between_the_codes_and_extreme_operands():
    assert_within_a_step(hand_written_cases())


@pytest.mark.parametrize("style", ["qdq-int8", "qoperator-uint8"])
def test_verify_allows_each_op_a_step(style):
    result = tmpatch.verify(quantized(NETWORK, style), to=INTEGERS, dims={"n": 2}, quantized_io=True)
    assert result.ok, result


def test_verify_allows_a_step_that_a_later_op_magnifies():
    body = """p = AveragePool<kernel_shape=[2,2]>(d) q = QuantizeLinear(p, s, z) e = DequantizeLinear(q, s, z)
        m = Mul(e, k) w = Sin(m) r = Mul(w, a)"""
    x = np.random.default_rng(0).integers(-128, 128, [1, 1, 8, 8], np.int8)
    model = hand_written(body, x, k=np.float32(30), a=np.float32(5)).model
    result = tmpatch.verify(model, {"x": x}, to=INTEGERS)
    assert result.ok and "rounding spreads" in str(result.notes), result


def test_verify_finds_an_op_that_is_two_steps_off(monkeypatch):
    nearest = Grid.nearest
    monkeypatch.setattr(Grid, "nearest", lambda *arguments: np.minimum(nearest(*arguments) + 2, 127))
    result = tmpatch.verify(quantized(NETWORK, "qdq-int8"), to=INTEGERS, dims={"n": 1}, quantized_io=True)
    assert result.status == "wrong"


def test_the_caller_is_told_the_scales():
    model = quantized(NETWORK, "qoperator-uint8")
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    result = tmpatch.check(model, to=INTEGERS, dims={"n": 1}, quantized_io=True)
    assert result.ok and [(each.name, each.role) for each in result.quantization] == [
        ("x", "input"),
        ("y", "output"),
        ("features", "output"),
    ]
    y = result.quantization[1]
    assert (y.dtype, y.scale, y.zero_point) == ("uint8", constants["y_scale"], constants["y_zero_point"])


def test_what_needs_floats_is_refused_at_its_node():
    def causes(model, **options):
        return {each.op: each.cause for each in tmpatch.check(model, to=INTEGERS, **options).findings}

    model = quantized(NETWORK, "qdq-int8")
    found = causes(model, dims={"n": 1})
    assert set(found) == {"QuantizeLinear", "DequantizeLinear"}
    assert all("--quantized-io" in cause for cause in found.values())
    assert "static shapes; pin the dims" in str(causes(model, quantized_io=True))
    x = np.zeros([2, 4], np.int8)
    assert list(causes(hand_written("n = LpNormalization(d) r = Relu(n)", x).model)) == ["LpNormalization"]
    assert "not a constant that is quantised" in str(
        causes(hand_written("r = MatMul(d, w)", x, w=np.ones([4, 4], np.float32)).model)
    )
