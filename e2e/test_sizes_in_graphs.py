"""Whole graphs, where what is known about sizes and ranks passes from node to node."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused, make_case
from tmpatch.backends.mlir.pipeline import all_ops, find_ops

SQUEEZE_IF_ONE = """sh = Shape(x) d = Gather(sh, one) c = Equal(d, one)
    t = If(c) <then_branch = a () => (p) { p = Squeeze(x, one) }, else_branch = b () => (q) { q = Identity(x) }>"""


def at_sizes(text, name, sizes, **others):
    return [make_case(text, dims={name: size, **others}, name=f"{name}={size}") for size in sizes]


@pytest.mark.parametrize(("to", "size"), [(9, 3), (2, 300), (3, 200), (5, 70000), (10, 2049), (16, 257)])
def test_a_lossy_cast_changes_a_size(to, size):
    tail = "b = Cast<to=7>(a) c = Abs(b) d = Add(b, c) y = ConstantOfShape(d) }"
    head = "g (float[N] x) => (float[?] y) { n = Shape(x)"
    assert_all_match(
        make_case(f"{head} {casts} {tail}", dims={"N": size})
        for casts in (f"a = Cast<to={to}>(n)", f"f = Cast<to=1>(n) a = Cast<to={to}>(f)")
        if to in (9, 10, 16) or "f =" not in casts
    )


def test_what_is_known_in_a_branch_is_not_known_after_it():
    text = """g (float[1,1,N] x) => (float[?,?,?] y, float[?] z)
        <int64[1] three = {3}, int64[1] two = {2}, float[1,1,4] w = {1,2,3,4}> {
        n = Shape<start=2>(x) big = Greater(n, three)
        y = If(big) <then_branch = t () => (float[?,?,?] a)
                { p = Conv(x, w) m = Shape<start=2>(p) h = Div(m, two) hf = Cast<to=1>(h) a = Add(p, hf) },
            else_branch = e () => (float[?,?,?] b) { b = Neg(x) }>
        d = Sub(n, three) q = Div(d, two) k = Add(q, two) z = ConstantOfShape(k) }"""
    assert_all_match(at_sizes(text, "N", [2, 7]))


def test_a_size_of_zero():
    copies = """g (float[N,6] x, float[P] p) => (float[?,?] y) <int64[1] r = {-1}>
        { n = Shape(p) s = Concat<axis=0>(n, r) y = Reshape(x, s) }"""
    keeps = """g (float[N,4] x) => (float[?,2,2] y) <int64[2] r = {2, 2}>
        { n = Shape<end=1>(x) s = Concat<axis=0>(n, r) y = Reshape(x, s) }"""
    compares = """g (float[N] x) => (float[?] y) <int64[1] zero = {0}, int64[1] two = {2}>
        { n = Shape(x) none = Equal(n, zero) size = Where(none, two, n) y = ConstantOfShape(size) }"""
    assert_all_match(
        [*at_sizes(copies, "P", [0, 2], N=3), *at_sizes(keeps, "N", [0, 3]), *at_sizes(compares, "N", [0, 3])]
    )


def test_a_zero_copies_another_axis_of_an_empty_tensor():
    text = """g (float[A,B,C] x) => (float[?,?] y) { a = Shape<end=1>(x) b = Shape<start=1, end=2>(x)
        c = Shape<start=2>(x) ab = Mul(a, b) s = Concat<axis=0>(ab, c) y = Reshape(x, s) }"""
    assert_all_match([*at_sizes(text, "B", [0], A=3, C=0), *at_sizes(text, "C", [0, 2], A=0, B=3)])


def test_a_detector_may_find_nothing_one_box_or_more():
    text = """g (float[5,4] box, float[5] score) => (float[?,4] y) <float t = {0}, int64[2] rows = {-1, 4}> {
        hot = Greater(score, t) found = NonZero(hot) index = Squeeze(found)
        picked = Gather(box, index) y = Reshape(picked, rows) }"""
    box = np.arange(20, dtype=np.float32).reshape(5, 4)
    assert_all_match(
        make_case(text, {"box": box, "score": np.float32(np.arange(5) >= 5 - n)}) for n in (0, 1, 3)
    )


def test_a_rank_that_the_declared_output_settles_costs_no_branch():
    text = f"""g (float[N,T,3] x, float[3,5] w) => (float[N,5] y) <int64[1] one = {{1}}>
        {{ {SQUEEZE_IF_ONE} y = MatMul(t, w) }}"""
    assert not find_ops(tmpatch.import_onnx(as_model(text)), "torch.prim.If")
    assert_all_match(at_sizes(text, "T", [1], N=2))


def test_a_rank_that_a_user_settles():
    text = f"""g (float[N,T,3] x, float[3,5] w) => (float y) <int64[1] one = {{1}}>
        {{ {SQUEEZE_IF_ONE} u = Gemm(t, w) y = ReduceSum<keepdims=0>(u) }}"""
    assert_all_match(at_sizes(text, "T", [1], N=2))


@pytest.mark.parametrize("to", ["linalg", "iree"])
def test_users_are_built_for_both_ranks_until_those_agree(to):
    text = f"""g (float[N,T,3] x) => (float[N,?] y, int64 rank) <int64[1] one = {{1}}> {{ {SQUEEZE_IF_ONE}
        u = Softmax<axis=1>(t) v = Add(u, t) y = Flatten(v) s = Shape(t) rank = Size(s) }}"""
    assert_all_match(at_sizes(text, "T", [1, 4], N=2), to=to)


def test_a_rank_that_nothing_settles_names_the_dim_to_pin():
    text = f"g (float[N,T,3] x) => (y) <int64[1] one = {{1}}> {{ {SQUEEZE_IF_ONE} y = Relu(t) }}"
    assert_refused(text, "one rank; pin it with --dim T=SIZE")


def test_the_length_of_an_operand_is_taken_from_the_others():
    ints = {"a": np.int64([1]), "b": np.int64([3, 1, 2, 0]), "c": np.int64([1, 0]), "d": np.int64([2, 1])}
    nodes = ["Slice(x, a, e, a)", "Pad(x, p, z, c)", "Expand(x, d)"]
    head = """g (float[2,4] x, int64[A] a, int64[B] b, int64[C] c, int64[D] d) => (y)
        <int64[1] e = {3}, int64[4] p = {1, 0, 2, 1}, float z = {0}>"""
    feeds = {"x": np.arange(8, dtype=np.float32).reshape(2, 4), **ints}
    assert_all_match(make_case(f"{head} {{ y = {node} }}", feeds) for node in nodes)


def residual_blocks(count):
    blocks = [
        f"c{i} = Conv(x{i}, w) n{i} = Shape<start=2>(c{i}) m{i} = Neg(n{i}) "
        f"s{i} = Slice(x{i}, m{i}, far, two) x{i + 1} = Add(c{i}, s{i})"
        for i in range(count)
    ]
    return f"""g (float[1,1,S] x0) => (float[1,1,?] x{count})
        <float[1,1,2] w = {{0.1, -0.1}}, int64[1] far = {{9223372036854775807}}, int64[1] two = {{2}}>
        {{ {" ".join(blocks)} }}"""


def test_size_formulas_stay_bounded_at_any_depth():
    small, large = (len(all_ops(tmpatch.import_onnx(as_model(residual_blocks(n))))) for n in (10, 100))
    assert large < 12 * small
    assert_all_match(at_sizes(residual_blocks(8), "S", [12]))


def nested_loops(depth, with_rows):
    row = ", r0" if with_rows else ""
    body = f"(bool m0, t0{row}) {{ m0 = Identity(g0) t0 = Concat<axis=0>(s0, x) r0 = Neg(x) }}"
    for i in range(1, depth + 1):
        graph = f"b (int64 i{i}, bool g{i - 1}, s{i - 1}) => {body}"
        loop = f"t{i}{f', k{i}' * with_rows} = Loop(n, g{i}, s{i}) <body = {graph}>"
        total = f"r{i} = ReduceSum<keepdims=0>(k{i})" * with_rows
        body = f"(bool m{i}, t{i}{f', r{i}' * with_rows}) {{ m{i} = Identity(g{i}) {loop} {total} }}"
    return f"g (float[2] x, int64 n, bool g{depth}, float[2] s{depth}) => {body}"


@pytest.mark.parametrize("with_rows", [False, True])
def test_nested_loops_are_not_traced_exponentially_often(with_rows):
    traces = []

    @tmpatch.rule("Concat", 13)
    def spy(*inputs, axis):
        traces.append(axis)
        raise tmpatch.NotApplicable

    tmpatch.import_onnx(as_model(nested_loops(9, with_rows)), rules=[spy])
    assert len(traces) < 2**7
    feeds = {"x": np.float32([1, 2]), "n": np.array(2), "g5": np.array(True), "s5": np.float32([3, 4])}
    assert_all_match([make_case(nested_loops(5, with_rows), feeds)])
