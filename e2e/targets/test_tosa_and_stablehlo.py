"""Numbers, refusals and assumptions on the two targets that have no loops, branches or assertions."""

import numpy as np
import pytest
from onnx import numpy_helper

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_left_to_stock, assert_refused, make_case
from tmpatch.driver.options import Options
from tmpatch.processes.isolate import isolated
from tmpatch.testing.trial import import_case

both = pytest.mark.parametrize("to", ["tosa", "stablehlo"])
f32, i64 = np.float32, np.int64

BODY = """body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) <float limit = {20}>
    { t = Add(s, s) top = ReduceMax<keepdims=0>(t) d = Less(top, limit) }"""
EARLY_EXIT = f'g (float[2] x) => (float[2] y) <int64 n = {{9}}> {{ y = Loop<{BODY}>(n, "", x) }}'
UNBOUNDED = f'g (float[2] x, bool go) => (float[2] y) {{ y = Loop<{BODY}>("", go, x) }}'
LSTM = """g (float[STEPS,1,2] x, float[2,8,2] w, float[2,8,2] r) => (y, h)
    { y, h = LSTM<hidden_size=2, direction="bidirectional">(x, w, r) }"""
RESHAPE = "g (float[2,3] x, int64[2] s) => (float[3,2] y) { y = Reshape(x, s) }"
NMS = """g (float[1,3,4] b, float[1,1,3] s) => (int64[2,3] y) <int64[1] n = {3}, float[1] iou = {0.5}>
    { y = NonMaxSuppression(b, s, n, iou) }"""
BOXES = f32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]])
SCORES = f32([[[0.5, 0.9, 0.1]]])


def case(text, expected=None, **feeds):
    return make_case(text, feeds or None, expected=expected, name=text)


def report(text, to):
    return isolated(lambda _: import_case(as_model(text), Options(to=to))[1], timeout=60).result("rewriting")


@both
def test_integers_keep_their_sign_and_all_their_bits(to):
    large = i64([2**40 + 1, -(2**62), 2**31, -1])
    assert_all_match(
        [
            case("g (uint8[3] x) => (float[3] y) { y = Cast<to=1>(x) }", x=np.uint8([0, 128, 255])),
            case("g (uint64[2] x) => (float[2] y) { y = Cast<to=1>(x) }", x=np.uint64([3, 2**64 - 1])),
            case("g (int64[4] x) => (float[4] y) { y = Cast<to=1>(x) }", x=large),
            case("g (float[4] x) => (int64[4] y) { y = Cast<to=7>(x) }", x=f32([-2.5, 3e9, -1e15, 0.9])),
            case(
                "g (int64[4] x, int64[4] z) => (a, b) { a = Add(x, z) b = Sub(x, z) }", x=large, z=large[::-1]
            ),
            case("g (int64[4] x, int64[2] i) => (y) { y = Gather(x, i) }", x=large, i=i64([-4, 1])),
            case("g (int64[2] x) => (y) { y = ArgMax(x) }", x=i64([2**40, 2**40 + 1])),
            case("g (uint16[2] x) => (y) <uint16[1] c = {65000}> { y = Concat<axis=0>(x, c) }"),
            case(
                'g (uint32[2] x) => (y) <uint32[2] c = {1, 31}> { y = BitShift<direction="RIGHT">(x, c) }',
                x=np.uint32([2**32 - 1, 2**31]),
            ),
            case("g (uint8[2,3] x) => (y) <uint8[1] zero = {0}> { y = Mul(zero, x) }"),
            case("g (bool[2,3] x) => (y) <int64[1] a = {1}> { y = ReduceMin(x, a) }"),
        ],
        to=to,
    )


@both
def test_floats_at_their_edges(to):
    whole, edges = np.arange(1, 200, dtype=f32), f32([-np.inf, -2, -1, -0.3, 0, 1e-6, 0.9, 7, np.inf, np.nan])
    functions = ("Relu", "Sqrt", "Atan", "Asin", "Acos")
    assert_all_match(
        [
            case(
                "g (float[199] x, float[199] z) => (y) { q = Div(x, z) y = Floor(q) }", x=whole * 3, z=whole
            ),
            case(
                "g (float[4] x, float[4] z) => (y) { y = Mod<fmod=1>(x, z) }",
                x=f32([1e9, -7.5, 2, 5]),
                z=f32([3.3, 2, 0, np.inf]),
            ),
            case("g (float[10] x) => (y) <float e = {-3}> { y = Pow(x, e) }", x=edges),
            case("g (float[10] x) => (y) <float zero = {0}> { y = Mul(x, zero) }", x=edges),
            case("g (float[10] x) => (y) <float zero = {0}> { y = Div(zero, x) }", x=edges),
            case("g (float[10] x) => (y) <float far = {inf}> { y = Div(x, far) }", x=edges),
            case(
                """g (float[10] x) => (y, codes) <int64[2] s = {2000, 10}>
                { zeros = ConstantOfShape(s) y = Mul(x, zeros) codes = Cast<to=2>(zeros) }""",
                x=edges,
            ),
            *(case(f"g (float[10] x) => (y) {{ y = {op}(x) }}", x=edges) for op in functions),
        ],
        to=to,
    )


@both
def test_quantised_ops(to):
    assert_all_match(
        [
            case(
                """g (float[4] x) => (q, y) <float s = {0.1}, uint8 z = {128}>
                { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }""",
                x=f32([0.5, -0.25, 99, -99]),
            ),
            case("g (float[2] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }", x=f32([1.5, -1.5])),
            case("""g (uint8[1,2,4,4] x, uint8[2,2,3,3] w) => (y) <uint8 a = {131}, uint8 b = {7}>
                { y = ConvInteger<pads=[1,1,1,1]>(x, w, a, b) }"""),
            case("""g (uint8[1,2,5] x, uint8[2,1,3] w, uint8 a, uint8 b) => (y)
                { y = ConvInteger<pads=[2,0], group=2>(x, w, a, b) }"""),
            case(
                "g (uint8[2,3,4] x, uint8[4,2] w, uint8 a, uint8[2] b) => (y) { y = MatMulInteger(x, w, a, b) }"
            ),
        ],
        to=to,
    )


@both
def test_ops_that_are_built_from_simpler_ones(to):
    updates = f32([[1, 2, 3], [4, 5, 6]])
    scatters = [
        case(
            f"""g (float[2,4] x, int64[2,3] i, float[2,3] u) => (y)
            {{ y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u) }}""",
            x=np.full((2, 4), 2, f32),
            i=i64([[0, -1, 2], [1, 3, 0]] if reduction == "none" else [[0, 0, 2], [-1, 3, 3]]),
            u=updates,
        )
        for reduction in ("none", "add", "mul", "max", "min")
    ]
    assert_all_match(
        [
            *scatters,
            case(
                "g (float[2,5] x) => (y, i) <int64[1] k = {4}> { y, i = TopK(x, k) }",
                x=f32([[1, 3, 3, -np.inf, 2], [0, 0, 0, 0, 0]]),
            ),
            case("g (float[2,7] x) => (y) <int64 a = {1}> { y = CumSum<reverse=1>(x, a) }"),
            case(
                "g (float[1,1,4,4] x) => (y) { y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) }"
            ),
            case("g (float[1,1,4,5,4] x) => (y) { y = MaxPool<kernel_shape=[2,2,2], dilations=[1,2,1]>(x) }"),
            case(
                "g (float[1,2,3,4,4] x) => (y) { y = AveragePool<kernel_shape=[2,2,3], pads=[0,1,0,1,0,0]>(x) }"
            ),
            case(
                'g (float[1,1,3,4] x) => (y) <float[4] s = {1,1,2,1.5}> { y = Resize<mode="linear">(x, "", s) }'
            ),
            case("g (double[1,2,4,3] x) => (y) { y = MaxPool<kernel_shape=[3,1], strides=[2,1]>(x) }"),
            case("g (float[1,2,3,2,3] x) => (y) { y = GlobalAveragePool(x) }"),
            case("g (float[1,64,3,3] x, float[32,2,2,2] w) => (y) { y = Conv<group=32>(x, w) }"),
        ],
        to=to,
    )


@both
def test_loops_and_branches(to):
    choice = """g (bool c, float[2] x) => (float[2] y) { y = If<
        then_branch = a () => (float[2] p) { p = Exp(x) }, else_branch = b () => (float[2] q) { q = Neg(x) }>(c) }"""
    scan = """g (float[2] s, float[3,2] x) => (y, rows) { y, rows = Scan<num_scan_inputs=1,
        body = b (float[2] a, float[2] r) => (float[2] t, float[2] o) { t = Mul(a, r) o = Neg(t) }>(s, x) }"""
    assert_all_match(
        [
            *(case(EARLY_EXIT, x=f32([start, 0])) for start in (3, 0.001)),
            *(case(choice, c=np.array(flag), x=f32([1, 2])) for flag in (True, False)),
            case(scan),
            case(LSTM.replace("STEPS", "3")),
        ],
        to=to,
    )


@both
def test_the_limits_of_unrolling_are_the_users(to):
    assert_refused(LSTM.replace("STEPS", "2000"), f"limit of 1024.*{to}:unroll-limit=2000", to=to)
    assert_refused(LSTM.replace("STEPS", "n"), "a dynamic dim decides", to=to)
    promised = f"{to}:while-limit=6"
    assert_all_match([case(UNBOUNDED, x=f32([1, 2]), go=np.array(True))], to=promised)
    assert "ends within 6 iterations" in str(report(UNBOUNDED, promised))


def test_a_loop_that_cannot_be_unrolled_is_refused_on_tosa():
    assert_refused(EARLY_EXIT, "limit of 8", to="tosa:unroll-limit=8")
    assert_refused(UNBOUNDED, "while-limit", to="tosa")
    assert_refused(UNBOUNDED, "limit of 4.*unroll-limit=6", to="tosa:while-limit=6:unroll-limit=4")


def test_a_loop_that_cannot_be_unrolled_stays_one_on_stablehlo():
    cases = [case(UNBOUNDED, x=f32([0.001, 0]), go=np.array(go)) for go in (True, False)]
    assert_all_match([*cases, case(EARLY_EXIT, x=f32([0.001, 0]))], to="stablehlo:unroll-limit=8")
    assert not report(UNBOUNDED, "stablehlo").assumptions


@both
def test_a_declared_shape_stands_in_for_an_operand(to):
    reduction = "g (float[3,3] x, int64[1] a) => (float[3] y) { y = ReduceSum<keepdims=0>(x, a) }"
    square = np.arange(9, dtype=f32).reshape(3, 3)
    assert_all_match(
        [
            case(RESHAPE, x=square[:2], s=i64([-1, 2])),
            *(case(reduction, x=square, a=i64([axis])) for axis in (0, -1)),
            case(NMS, b=BOXES, s=SCORES),
            case(NMS, np.full((2, 3), -1), b=BOXES + f32([[0], [2], [0]]), s=SCORES),
        ],
        to=to,
    )
    (assumption,) = report(RESHAPE, to).assumptions
    assert (assumption.node.op, assumption.message) == ("Reshape", "its result has the declared shape [3, 2]")


@both
def test_a_shape_that_depends_on_data_is_refused_at_its_node(to):
    text = "g (float[4] x) => (float[1,2] y) { [finder] i = NonZero(x) y = Cast<to=1>(i) }"
    (blocker,) = report(text, to).blockers
    assert blocker.node.name == "finder" and "depends on data" in blocker.message
    assert "--dim" not in blocker.message


@both
def test_what_stock_gets_right_is_left_to_it(to):
    text = """g (float[1,2,4,4] x, float[2,2,3,3] w, float[8,3] m) => (y)
        { c = Conv(x, w) t = Tanh(c) f = Flatten(t) p = MatMul(f, m) y = Softmax(p) }"""
    assert_left_to_stock(text, to=to)


def test_dynamic_dims_on_tosa():
    add, rows = "g (float[a] x, float[b] z) => (y) { y = Add(x, z) }", np.arange(12, dtype=f32).reshape(3, 4)
    flatten = """g (float[n,2,2] x) => (y) <int64[1] rest = {-1}>
        { n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) y = Reshape(x, s) }"""
    assert_all_match(
        [
            *(case(add, x=rows[0], z=z) for z in (rows[1], rows[1, :1])),
            case(flatten, x=rows.reshape(3, 2, 2)),
            case(
                "g (float[n,4] x) => (y) { a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(b, a) }",
                x=rows,
            ),
            case("g (int64[n] x) => (y) { y = Add(x, x) }", x=i64([2**31, -(2**40) - 1, -1])),
            case("g (uint8[n] x) => (y) { y = Cast<to=1>(x) }", x=np.uint8([200, 1])),
        ],
        to="tosa",
    )
    assert_refused("g (float[n] x) => (y) { y = Shape(x) }", "size of a dynamic dim.*--dim", to="tosa")


def test_no_nan_reaches_a_cast_on_tosa():
    cast = "g (float[3] x) => (y) { y = Cast<to=6>(x) }"
    assert_all_match([case(cast, np.int32([0, -2, 7]), x=f32([np.nan, -2.5, 7.9]))], to="tosa")


def test_what_tosa_lacks_is_refused():
    assert_refused("g () => (y) { y = RandomUniform<shape=[2]>() }", "no random numbers", to="tosa")
    assert_refused("g (float[0,2] x) => (y) { y = Transpose(x) }", "no empty tensors", to="tosa")


@pytest.mark.parametrize(
    "text",
    [
        "g (float[1,8,1] x) => (y) { y = DFT(x) }",
        "g (int8[3] x, int8[3] z) => (y) { a = Add(x, z) y = Max(a, z) }",
        "g (int32[2,3] x, int32[3,2] z) => (y) { y = MatMul(x, z) }",
        "g (int64[3] x) => (y) { f = Cast<to=1>(x) e = Exp(f) y = Cast<to=7>(e) }",
    ],
)
def test_tosa_is_valid(text):
    result = tmpatch.check(as_model(text), to="tosa")
    assert result.ok, result.findings


def test_check_names_the_node_behind_a_violation():
    doubles = as_model("g (double[2] x, float[2] z) => (y, w) { [wide] y = Exp(x) w = Exp(z) }")
    (finding,) = tmpatch.check(doubles, to="tosa").findings
    assert (finding.kind, finding.nodes) == ("violation", ("wide",)) and "f64" in finding.cause
    assert "--dim" not in finding.advice
    assert tmpatch.check(doubles, to="tosa:validate=false").ok
    floats = as_model("g (float[2] x) => (y) { y = Exp(x) }")
    assert not tmpatch.check(floats, to="tosa:profiles=pro_int").ok


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("tosa:unrol=2", "has no option 'unrol'"),
        ("tosa:unroll-limit=many", "needs a whole number"),
        ("tosa:profiles=mine", "profiles are pro_int and pro_fp"),
        ("tosa:extensions=mine", "cannot validate"),
    ],
)
def test_a_bad_option_is_an_error(to, message):
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.check(as_model(RESHAPE), to=to)


@both
def test_a_counter_bounds_a_loop_that_has_no_trip_count(to):
    text = """g (float[2] x, bool go) => (float[2] y, int64 n) <int64 zero = {0}> { y, n = Loop<
        body = b (int64 i, bool c, float[2] s, int64 k) => (bool d, float[2] t, int64 l)
        <float limit = {20}, int64 one = {1}, int64 five = {5}> {
          t = Add(s, s) l = Add(k, one) top = ReduceMax<keepdims=0>(t)
          is_small = Less(top, limit) is_early = Less(l, five) d = And(is_small, is_early) }>("", go, x, zero) }"""
    starts = [(6, True), (0.01, True), (1, False)]
    assert_all_match([case(text, x=f32([start, 0]), go=np.array(go)) for start, go in starts], to=to)
    assert not report(text, to).assumptions


@both
def test_operands_that_only_a_run_shows(to):
    x = np.arange(24, dtype=f32).reshape(4, 6)
    window = """g (float[4,6] x, int64[1] a, int64[1] b) => (float[4,2] y)
        <int64[1] axes = {-1}, int64[1] steps = {STEP}> { y = Slice(x, a, b, axes, steps) }"""
    assert_all_match(
        [
            case(window.replace("STEP", "1"), x=x, a=i64([-3]), b=i64([5])),
            case(window.replace("STEP", "-2"), x=x, a=i64([99]), b=i64([1])),
            case(
                "g (int64 a, int64 b) => (int64[3] y) <int64 d = {2}> { y = Range(a, b, d) }",
                a=np.array(5),
                b=np.array(10),
            ),
            case(
                "g (float[4,6] x, int64[2] s) => (float[4,1] y, float[4,5] z) { y, z = Split<axis=1>(x, s) }",
                x=x,
                s=i64([1, 5]),
            ),
            case(
                "g (int64[2] i, float n) => (float[3,2] y) <float[2] v = {0, 1}> { y = OneHot<axis=0>(i, n, v) }",
                i=i64([2, -3]),
                n=np.array(3, f32),
            ),
            *(
                case("g (float[4,6] x, int64 a) => (y) { y = CumSum(x, a) }", x=x, a=np.array(axis))
                for axis in (0, -1)
            ),
            case(
                "g (float[4,6] x, int64 i) => (float[6] y) { s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, i) }",
                x=x,
                i=np.array(-2),
            ),
        ],
        to=to,
    )


@both
def test_unsigned_weights(to):
    model = as_model("g (int64[2] i) => (y) { g = Gather(table, i) y = Cast<to=1>(g) }")
    table = np.arange(256, dtype=np.uint8).repeat(80).reshape(256, 80)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    assert_all_match([make_case(model, {"i": i64([3, 250])})], to=to)


def test_a_quotient_is_exact_where_a_later_node_jumps():
    whole = np.arange(1, 200, dtype=f32)
    quotient = (
        "g (float[199] x, float[199] z) => (y) <float three = {3}, float one = {1}> { q = Div(x, z) REST }"
    )
    rests = ("y = Equal(q, three)", "d = Sub(q, one) t = Transpose(d) y = Cast<to=7>(t)")
    means = """g (float[8,41] x) => (a, y) <int64[1] axes = {1}>
        { a = ReduceMean(x, axes) n = Abs(x) m = ReduceMean(n, axes) y = Floor(m) }"""
    assert_all_match(
        [
            *(case(quotient.replace("REST", rest), x=whole * 3, z=whole) for rest in rests),
            case(means, x=whole[:8, None].repeat(41, 1)),
        ],
        to="tosa",
    )


@both
def test_a_loop_ends_before_it_reads_past_a_tensor(to):
    text = """g (float[4] x, int64 n) => (float y) <int64 ten = {10}, bool go = {1}, float zero = {0}> { y = Loop<
        body = b (int64 i, bool c, float s) => (bool d, float t)
        { v = Gather(x, i) t = Add(s, v) d = Greater(v, zero) }>(COUNT, go, zero) }"""
    texts = [text.replace("COUNT", count) for count in ("ten", "n", '""')]
    runs = [([1, 2, 3, -4], 4), ([1, -2, 3, 4], 1)]
    assert_all_match([case(t, x=f32(x), n=np.array(n)) for t in texts for x, n in runs], to=to)
    (assumption,) = report(texts[1], to).assumptions
    assert "ends within 4 iterations" in assumption.message
    assert_refused(texts[0].replace("Greater(v, zero)", "Identity(c)"), "out of range", to=to)


@both
def test_max_roi_pool_takes_no_loop_over_the_pixels(to):
    text = """g (float[2,2,38,50] x, float[3,5] r) => (y)
        { y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=1.0>(x, r) }"""
    x = np.random.default_rng(0).normal(size=(2, 2, 38, 50)).astype(f32)
    boxes = f32([[0, 0, 0, 149, 75], [1, 3, 30, 25, 37], [1, 7, 7, 7, 8]])
    assert_all_match([case(text, x=x, r=boxes)], to=to)


@both
def test_long_sums_of_halves_are_taken_in_float32(to):
    forms = {"MatMul": ([1, 4096], [4096, 1]), "Gemm": ([1, 4096], [4096, 1]), "Conv": ([1, 512, 3, 3],) * 2}
    assert_all_match(
        [
            case(
                f"g (float16{a} x, float16{b} w) => (y) {{ y = {op}(x, w) }}",
                x=np.ones(a, np.float16),
                w=np.ones(b, np.float16),
            )
            for op, (a, b) in forms.items()
        ],
        to=to,
    )


def test_hyperbolic_functions_of_a_dynamic_dim_on_stablehlo():
    edges = f32([-np.inf, -80, -1, -0.3, 0, 1e-6, 1.0001, 7, 1e30, np.nan])
    functions = ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "IsInf")
    assert_all_match(
        [case(f"g (float[n] x) => (y) {{ y = {op}(x) }}", x=edges) for op in functions], to="stablehlo"
    )


def test_a_dynamic_broadcast_on_stablehlo():
    add = "g (float[a] x, float[b] z) => (y) { y = Add(x, z) }"
    assert_all_match([case(add, x=f32([1, 2]), z=z) for z in (f32([3]), f32([3, 4]))], to="stablehlo")


@both
def test_roi_align_with_as_many_samples_as_a_box_needs(to):
    text = """g (float[2,2,9,12] x, float[5,4] r, int64[5] i) => (y)
        { y = RoiAlign<output_height=2, output_width=3, coordinate_transformation_mode="MODE">(x, r, i) }"""
    x = np.random.default_rng(0).normal(size=(2, 2, 9, 12)).astype(f32)
    boxes = f32([[0, 0, 11, 8], [-30.3, -7, 50, 41], [3, 3, 3, 3], [2.2, 1, 5.3, 3.1], [10.5, 7.2, 14, 12]])
    modes = ("half_pixel", "output_half_pixel")
    assert_all_match(
        [case(text.replace("MODE", m), x=x, r=boxes, i=i64([0, 1, 1, 0, 1])) for m in modes], to=to
    )
