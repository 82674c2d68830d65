"""Small samples on the tools that read our StableHLO and TOSA: XLA, and Arm's reference model."""

import importlib.util

import ml_dtypes
import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case
from e2e.targets.test_integer_tosa import INTEGERS, assert_within_a_step, hand_written_cases
from e2e.targets.test_tosa_and_stablehlo import UNBOUNDED, case
from tmpatch.backends.tosa import reference_model
from tmpatch.testing.compare import Tolerance

needs_arm = pytest.mark.skipif(not reference_model.is_installed(), reason="needs the arm extra")
needs_xla = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the xla extra")
ARM, XLA = "tosa:runner=arm", "stablehlo:runner=xla"
f32, i32, i64 = np.float32, np.int32, np.int64

SPECIAL = f32([-np.inf, -3e38, -2.5, -1, -0.5, 0, 1e-40, 0.5, 1, 2, 3, 3e38, np.inf, np.nan])


def of_each(ops, *operands):
    """One model with a node of each op, since a run costs more than a node."""
    feeds = dict(zip("xz", operands))
    types = {"float32": "float", "int32": "int32", "int64": "int64"}
    inputs = ", ".join(f"{types[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items())
    nodes = " ".join(f"y{place} = {op}({', '.join(feeds)})" for place, op in enumerate(ops))
    return f"g ({inputs}) => ({', '.join(f'y{place}' for place in range(len(ops)))}) {{ {nodes} }}", feeds


@needs_arm
def test_tosa_is_valid_on_special_floats():
    unary = ("Sqrt", "Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh", "Log", "Softplus", "Sign", "Round")
    x, z = (each.copy() for each in np.meshgrid(SPECIAL, SPECIAL))
    untaken = """g (bool c, float[2] x, int32[2] i, int32[2] n) => (float[2] y) { y = If<
        then_branch = a () => (float[2] p) { r = Sqrt(x) q = Div(i, n) p = Gather(r, q) },
        else_branch = b () => (float[2] m) { m = Neg(x) }>(c) }"""
    assert_all_match(
        [
            make_case(*of_each(unary, SPECIAL)),
            make_case(*of_each(["Pow", "Div"], x, z)),
            case(untaken, c=np.array(False), x=f32([-4, 0]), i=i32([7, -(2**31)]), n=i32([0, -1])),
        ],
        to=ARM,
    )


@needs_arm
def test_quotients_and_remainders_of_any_size_on_tosa():
    x, z = f32([3e-39, 3e38, 1e30, -7e37, 5, 1e-30]), f32([1e-40, 2e38, 3.3, 1e-20, -3, 7e-42])
    text, feeds = of_each(["Mod<fmod=1>"], x, z)
    exactly = make_case(text, feeds, expected=np.fmod(x, z), tolerance=Tolerance(0, 0))
    assert_all_match([exactly, make_case(*of_each(["Div"], x, z))], to=ARM)


@needs_arm
@pytest.mark.parametrize("dtype", [i32, i64])
def test_integers_wrap_round_on_tosa(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, z = (each.copy() for each in np.meshgrid(*[np.array([low, -1, 0, 2**31 - 1, high], dtype)] * 2))
    assert_all_match(
        [
            make_case(*of_each(["Add", "Sub", "Mul"], x, z), expected=[x + z, x - z, x * z]),
            make_case(
                *of_each(["Neg", "Abs", "ReduceSum"], x),
                expected=[-x, abs(x), x.sum(dtype=dtype, keepdims=True)],
            ),
        ],
        to=ARM,
    )


@needs_arm
def test_an_infinity_reaches_only_the_boxes_that_hold_it():
    text = """g (float[1,1,8,8] x, float[2,4] r, int64[2] i) => (y)
        { y = RoiAlign<output_height=2, output_width=2>(x, r, i) }"""
    x = np.arange(64, dtype=f32).reshape(1, 1, 8, 8)
    x[..., 6, 6] = np.inf
    assert_all_match([case(text, x=x, r=f32([[0, 0, 3, 3], [4.2, 4.2, 7.4, 7.4]]), i=i64([0, 0]))], to=ARM)


@needs_arm
def test_what_arms_file_format_lacks():
    halves = np.array([1, -2], ml_dtypes.bfloat16)
    seven_axes = """g (float[2,2,2,2,2,2] x) => (y) <int64[1] last = {6}> { u = Unsqueeze(x, last)
        c = Concat<axis=6>(u, u) t = Transpose(c) s = Add(t, u) y = ReduceSum<keepdims=0>(s, last) }"""
    assert_all_match(
        [
            case("g (float[2] x) => (a, b, c) { a = Identity(x) b = Neg(x) c = Identity(b) }"),
            case("g () => (y) { y = Constant<value_floats=[1.0, 2.0]>() }"),
            case("g (bfloat16[2] x) => (y) { y = Neg(x) }", -halves, x=halves),
            case(seven_axes),
            case(
                "g (float[2,3] x, int64[1] s) => (y) { y = Reshape(x, s) }",
                x=np.eye(2, 3, dtype=f32),
                s=i64([-1]),
            ),
            make_case(
                "g (float[n,2,4,4] x, float[3,2,3,3] w) => (y) { c = Conv(x, w) y = Relu(c) }",
                dims={"n": 3},
            ),
        ],
        to=ARM,
    )


@needs_arm
def test_integer_networks_are_valid_on_extreme_operands():
    assert_within_a_step(hand_written_cases(), f"{INTEGERS}:runner=arm")


@needs_xla
def test_dynamic_dims_and_loops_on_xla():
    block = """g (int64[b,t] ids, float[9,4] table, float[4] scale) => (y)
        <int64[3] heads = {0,-1,2}, int64 one = {1}> {
        e = Gather(table, ids) n = LayerNormalization(e, scale) q = Reshape(n, heads)
        k = Transpose<perm=[0,2,1]>(q) s = MatMul(q, k) m = Trilu(s) p = Softmax(m) y = CumSum(p, one) }"""
    assert_all_match(
        [
            make_case(block, dims={"b": 2, "t": 3}),
            case("g (float[a] x, float[b] z) => (y) { y = Add(x, z) }", x=f32([1, 2]), z=f32([3])),
            case("g (uint8[2] x) => (y) <uint8[2] c = {200, 9}> { y = Max(x, c) }", x=np.uint8([1, 255])),
            case(UNBOUNDED, x=f32([0.001, 0]), go=np.array(True)),
        ],
        to=XLA,
    )


@needs_xla
def test_xla_divides_where_a_reciprocal_would_show():
    quotients = """g (float[n] x, float d, float[1,8,41,1] p) => (a, b, c, e, f, h)
        <float k = {41}, float s = {82}, float[2] t = {41, 82}, int64[1] axes = {2}> {
        q = Div(x, k) a = Floor(q) r = Div(x, d) b = Cast<to=6>(r) c = QuantizeLinear(x, s) u = Div(t, d) e = Floor(u)
        m = ReduceMean(p, axes) f = Floor(m) v = AveragePool<kernel_shape=[41,1]>(p) h = Floor(v) }"""
    huge = "g (float[4] x, float d) => (a, b) <float k = {3e38}> { a = Div(x, k) b = Div(x, d) }"
    whole = np.arange(1, 200, dtype=f32)
    assert_all_match(
        [
            case(quotients, x=whole * 41, d=np.array(41, f32), p=whole[:8].repeat(41).reshape(1, 8, 41, 1)),
            case(huge, x=f32([3e38, 1e38, np.nan, -np.inf]), d=np.array(2e38, f32)),
        ],
        to=XLA,
    )


@pytest.mark.parametrize(
    ("to", "runner"),
    [
        pytest.param("tosa", "arm", marks=needs_arm),
        pytest.param("stablehlo", "xla", marks=needs_xla),
        ("tosa:runner=linalg", "linalg"),
    ],
)
def test_verify_says_what_ran_the_model(to, runner):
    result = tmpatch.verify(as_model("g (float[2] x) => (y) { y = Exp(x) }"), to=to)
    assert (result.status, result.ran_on) == ("right", runner)


def test_a_runner_that_is_missing_or_unknown_is_an_error(monkeypatch):
    model = as_model("g (float[2] x) => (y) { y = Exp(x) }")
    monkeypatch.setattr(reference_model, "is_installed", lambda: False)
    with pytest.raises(tmpatch.NotInstalled, match="`arm` extra"):
        tmpatch.verify(model, to=ARM)
    with pytest.raises(tmpatch.TmpatchError, match="runner is arm or linalg"):
        tmpatch.verify(model, to="tosa:runner=xla")
