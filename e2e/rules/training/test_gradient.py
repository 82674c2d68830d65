"""ONNX's Gradient. `tmpatch sweep --gradients` judges each op; here are the kinks, and what spans nodes."""

from dataclasses import replace

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_matches, assert_refused, make_case
from e2e.nodes import floats
from e2e.slopes import TRAINING, slopes_of, with_gradient
from e2e.values import f32
from tmpatch.testing.trial import Case, run_trial

LAYERS = """g (float[2,2,4,4] x, float[3,2,3,3] w, float[3] scale, float[3] bias) => (float[] y)
    <float[3] ones = {1, 1, 1}, int64[2] labels = {2, 0}> {
    convolved = Conv<pads = [1, 1, 1, 1]>(x, w)
    normal, mean, var = BatchNormalization<training_mode = 1>(convolved, scale, bias, ones, ones)
    active = Relu(normal)
    peaks = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    pooled = GlobalAveragePool(peaks)
    scores = Flatten(pooled)
    y = SoftmaxCrossEntropyLoss(scores, labels)
}"""


def by_x(nodes, x, expected, inputs="", **feeds):
    model = with_gradient(f"g (float{list(x.shape)} x{inputs}) => (float[] y) {{ {nodes} }}", ["x"])
    return make_case(model, {"x": x, **feeds}, expected=expected, name=nodes)


@pytest.mark.parametrize("to", ["linalg", "iree-cpu", "stablehlo", "tosa"])
def test_layers_on_every_target(to):
    if to == "iree-cpu":
        pytest.importorskip("iree.compiler")
    feeds = {"x": floats(2, 2, 4, 4), "w": floats(3, 2, 3, 3), "scale": floats(3), "bias": floats(3, seed=1)}
    values, doubts = zip(*slopes_of(as_model(LAYERS), "y", feeds, list(feeds)))
    case = make_case(with_gradient(LAYERS, list(feeds)), feeds, expected=values)
    assert_all_match([replace(case, slack=doubts)], to=to)


def test_kinks_and_ties_are_as_in_pytorch():
    x, zero = f32(-1, 0, 1), "zero = Constant<value_float = 0.0>()"
    tied = f32([[2, 2, 1]])
    assert_all_match(
        [
            by_x("y = Relu(x)", x, f32(0, 0, 1)),
            by_x("y = LeakyRelu<alpha = 0.25>(x)", x, f32(0.25, 0.25, 1)),
            by_x("y = Abs(x)", x, x),
            by_x(f"{zero} y = Max(x, zero)", x, f32(0, 0.5, 1)),
            by_x(f"{zero} y = Clip(x, zero)", x, f32(0, 1, 1)),
            by_x(  # The bounds cross, so all is the upper one, even where x equals that.
                f"{zero} two = Constant<value = float {{2}}>() y = Clip(x, two, zero)", x, f32(0, 0, 0)
            ),
            by_x("y = ReduceMax(x)", tied, f32([[0.5, 0.5, 0]])),
            by_x("y = MaxPool<kernel_shape = [3]>(x)", tied, f32([[1, 0, 0]])),
            by_x("y = ReduceProd(x)", f32(2, 0, 3), f32(0, 6, 0)),
            by_x("y = ReduceL2(x)", f32(0, 0), f32(0, 0)),
            by_x("y = Floor(x)", x, f32(0, 0, 0)),
        ]
    )


def test_a_dynamic_dim_that_turns_out_to_be_1_sums_its_copies():
    model = with_gradient("g (float[N] a, float[M] b) => (float[] y) { y = Mul(a, b) }", ["a", "b"])
    case = make_case(model, {"a": f32(2), "b": f32(1, 2, 3)}, expected=[f32(6), f32(2, 2, 2)])
    assert_all_match([replace(case, reruns=[({"a": f32(1, 2), "b": f32(3, 4)}, [f32(3, 4), f32(1, 2)])])])


def test_a_variable_may_be_an_initializer():
    model = f"""g (float[2] x) => (float[2] slope) <float[2] w = {{3, 4}}> {{
        square = Mul(w, w)
        y = Mul(square, x)
        slope = {TRAINING}.Gradient<xs = ["w"], zs = ["x"], y = "y">(w, x)
    }}"""
    assert_matches(model, {"x": f32(1, 2)}, expected=f32(6, 16), opset={TRAINING: 1})


def test_adams_first_step_has_a_slope_by_its_rate():
    nodes = f"""t = Constant<value_int = 0>() two = Constant<value_floats = [2.0]>()
        y, v, h = {TRAINING}.Adam<alpha = 0.5, beta = 0.5, epsilon = 0.0>(x, t, two, two, two, four)"""
    text = f"g (float x, float[1] four) => (float[] y) {{ {nodes} }}"
    model = with_gradient(text, ["x"], opset={TRAINING: 1})
    assert_matches(model, {"x": np.float32(0.5), "four": f32(4)}, expected=np.float32(-1))


def test_a_query_that_sees_no_key_adds_nothing():
    feeds = {"q": f32([[[1], [2]]]), "k": f32([[[0], [0]]]), "v": f32([[[1], [3]]])}
    feeds["bias"] = f32([0, 0], [-np.inf, -np.inf])
    inputs = "float[1,1,2,1] q, float[1,1,2,1] k, float[1,1,2,1] v, float[2,2] bias"
    as_pytorch_exports_it = """keys = Transpose<perm = [0, 1, 3, 2]>(k) raw = MatMul(q, keys) scores = Add(raw, bias)
        soft = Softmax(scores) lost = IsNaN(soft) zero = Constant<value_float = 0.0>()
        weights = Where(lost, zero, soft) y = MatMul(weights, v)"""
    slopes = {"q": f32([[[0], [0]]]), "k": f32([[[-0.5], [0.5]]]), "v": f32([[[0.5], [0.5]]])}
    assert_all_match(
        make_case(
            with_gradient(f"g ({inputs}) => (float[] y) {{ {nodes} }}", list(xs), opset=23),
            feeds,
            expected=[slopes[x] for x in xs],
        )
        for nodes in ("y = Attention(q, k, v, bias)", as_pytorch_exports_it)
        for xs in ("qkv", "k")
    )


def test_branches_and_loops():
    branches = """y = If(c) <then_branch = t () => (float[2] a) { a = Mul(x, x) },
                             else_branch = e () => (float[2] b) { b = Neg(x) }>"""
    counted = """n = Constant<value_int = 2>()
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
            d = Identity(c) q = Mul(p, x) }>"""
    tested = """go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
            one = Constant<value_int = 1>() d = Less(i, one) q = Mul(p, x) }>"""
    x = f32(2, 3)
    assert_all_match(
        [
            by_x(branches, x, f32(4, 6), ", bool c", c=np.True_),
            by_x(branches, x, f32(-1, -1), ", bool c", c=np.False_),
            by_x(counted, x, f32(12, 27)),
            by_x(tested, x, f32(12, 27)),
        ]
    )


def test_other_values_may_be_fed_than_those_that_are_named_and_a_gradient_has_a_gradient():
    model = f"""g (float[2] x, float[2] other) => (float[2] elsewhere, float[2] second) {{
        square = Mul(x, x)
        y = Mul(square, x)
        elsewhere = {TRAINING}.Gradient<xs = ["x"], y = "y">(other)
        first = {TRAINING}.Gradient<xs = ["x"], y = "y">(x)
        second = {TRAINING}.Gradient<xs = ["x"], y = "first">(x)
    }}"""
    feeds = {"x": f32(1, 2), "other": f32(3, 4)}
    assert_matches(model, feeds, expected=[f32(27, 48), f32(6, 12)], opset={TRAINING: 1})


def test_dropout_passes_it_through_the_mask_that_it_drew():
    model = f"""g (float[200] x) => (float[200] y, float[200] slope) <float half = {{0.5}}, bool on = {{1}}> {{
        y = Dropout(x, half, on)
        slope = {TRAINING}.Gradient<xs = ["x"], y = "y">(x)
    }}"""
    y, slope = run_trial(Case("", as_model(model, {TRAINING: 1}), {"x": np.ones(200, np.float32)})).outputs
    assert set(y) == {0, 2} and y.tolist() == slope.tolist()


def test_a_users_rule_has_a_gradient():
    @tmpatch.rule("Cube", 1, domain="acme")
    def cube(x):
        return x * x * x

    model = with_gradient("g (float[2] x) => (float[2] y) { y = acme.Cube(x) }", ["x"], opset={"acme": 1})
    assert_matches(model, {"x": f32(1, 2)}, expected=f32(3, 12), rules=[cube])


@pytest.mark.parametrize(
    "nodes",
    [
        "[culprit] best = ArgMax(x) y = Cast<to = 1>(best)",
        """s = Constant<value_float = 0.5>() [culprit] q = QuantizeLinear(x, s) back = DequantizeLinear(q, s)
           y = Add(back, x)""",
        """[culprit] y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
            d = Identity(c) q = Mul(p, x) }>""",
    ],
    ids=["an index", "quantised codes", "a loop of unknown length"],
)
def test_what_has_no_gradient_is_refused_at_its_node(nodes):
    model = with_gradient(f"g (float[2] x, int64 n) => (float[] y) {{ {nodes} }}", ["x"])
    assert_refused(model, "culprit: error: .* a gradient cannot pass through it")


def test_overlapping_windows_on_dynamic_dims():
    model = with_gradient(
        "g (float[N,1,H,W] x) => (y) { y = AveragePool<kernel_shape = [3, 2], strides = [1, 2]>(x) }", ["x"]
    )
    expected = np.broadcast_to(f32([[1], [2], [2], [1]]) / 6, (1, 1, 4, 4))
    assert_matches(model, {"x": np.zeros((1, 1, 4, 4), np.float32)}, expected=expected, to="linalg")
