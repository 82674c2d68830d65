"""Graphs that are right on linalg, and that IREE once got wrong or did not compile."""

import numpy as np
import pytest
from torch_mlir import ir

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case
from tmpatch.backends.mlir.pipeline import all_ops, stock_context

pytest.importorskip("iree.compiler")

GRAPHS = {
    "mean with ceil_mode": "g (float[N,C,6] x) => (y) { y = AveragePool<ceil_mode=1, kernel_shape=[3]>(x) }",
    "dim squeezed beside a pool": """g (float[2,one,H,W] x) => (float[2,H,W] y, float[2,one,?,?] z) <int64[1] a = {1}> {
        t = Neg(x)
        y = Squeeze(t, a)
        z = MaxPool<kernel_shape=[2,2], pads=[0,1,0,1], strides=[2,1]>(t) }""",
    "order of a dynamic axis": "g (int64[N] x) => (int64[?] y, int64[?] i) { y, i = Unique(x) }",
    "indices of the best": "g (float[N] x) => (int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }",
    "best among dynamic axes": "g (float[N,H,W,3] x) => (int64[N,H,W] y) { y = ArgMax<axis=3, keepdims=0>(x) }",
    "hardmax among dynamic axes": "g (float[N,H,W,3] x) => (y) { y = Hardmax(x) }",
    "output beside a loop's state": """g (float[N,6] x, int64 n) => (float[N,12] wide, float[N,6] y) {
        joined = Concat<axis=1>(x, x)
        wide = Tanh(joined)
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?,?] s) => (bool more, float[?,?] t) {
            more = Identity(go)
            t = Sin(s) }> }""",
    "scatter into a slice": """g (float[N,6] x, float[N,1] u) => (float[N,5] y) <int64[2] sizes = {1, 5}> {
        first, rest = Split<axis=1>(x, sizes)
        i = ArgMax<axis=1>(rest)
        y = ScatterElements<axis=1>(rest, i, u) }""",
    "writes into zeros that are read again": """<ir_version: 11, opset_import: ["" : 24]>
    g (float[N,4,3] x, float[N,1,3] u) => (y) {
        shape = Shape(x)
        zeros = ConstantOfShape(shape)
        v = Neg(u)
        i = ArgMax<axis=1>(x)
        a = ScatterElements<axis=1>(zeros, i, u)
        b = ScatterElements<axis=1, reduction="add">(zeros, i, v)
        c = TensorScatter(zeros, u)
        d = TensorScatter(zeros, v)
        y = Concat<axis=2>(zeros, a, b, c, d) }""",
    "scatter into an output": """g (float[1,4] x) => (float[1,4] y, float[1,4] other, float[1,4] before)
        <int64[1,1] i = {0}, float[1,4] u = {5, 6, 7, 8}> {
        before = Tanh(x)
        y = ScatterND(before, i, u)
        other = Sin(x) }""",
    "scatter of one constant": """g (float[2] x) => (float[2] y) <int64[1] i = {-1}, float[1] u = {7}> {
        y = ScatterElements(x, i, u) }""",
    "recurrence in a branch": """g (float[1,N,1] x, bool c) => (float[1,N,1] y) <float[1,3,1] w = {0.5, -1, 2}> {
        y = If(c) <then_branch = a () => (float[1,N,1] p) { u, p = GRU<hidden_size=1>(x, w, w) },
                   else_branch = b () => (float[1,N,1] q) { q = Neg(x) }> }""",
}

CONTROL_FLOW = {
    "gather from every other element": """g (float[H] x) => (float[4] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {99}, int64[4] i = {1, 0, 0, 1}> {
        odd = Slice(x, one, end, zero, two)
        y = Gather(odd, i) }""",
    "mean of equal elements": """g (float[N,4,6] x) => (float[N,4,5] y) {
        shape = Shape(x)
        ones = ConstantOfShape<value=float[1] {1}>(shape)
        y = AveragePool<kernel_shape=[2]>(ones) }""",
    "state beside bytes of dynamic size": """g (float[N,8] x) => (float[N,8] y, float[N,8] whole)
        <bool yes = {1}, int64 three = {3}, int64 zero = {0}, float limit = {99}> {
        bytes = Cast<to=3>(x)
        whole = Cast<to=1>(bytes)
        shape = Shape(x)
        rows = Gather(shape, zero)
        count = Max(rows, three)
        y = Loop(count, yes, whole) <body = b (int64 i, bool go, float[?,8] s) => (bool more, float[?,8] t) {
            t = Sin(s)
            sum = ReduceSum<keepdims=0>(t)
            more = Less(sum, limit) }> }""",
    "state that grows": """g (float[3,N] x, int64 n) => (float[3,?] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?,?] s) => (bool more, float[?,?] t) {
            more = Identity(go)
            t = Concat<axis=1>(s, x) }> }""",
}


@pytest.mark.parametrize("graphs", [GRAPHS, CONTROL_FLOW])
def test_graphs(graphs):
    dims = {"one": 1, "H": 5, "N": 3}
    cases = [make_case(text, dims=dims, opset=18, name=name) for name, text in graphs.items()]
    assert_all_match(cases, to="iree")


def test_a_dynamic_loop_loads_with_the_torch_dialect_alone():
    model = as_model(GRAPHS["output beside a loop's state"], opset=18)
    module = ir.Module.parse(str(tmpatch.import_onnx(model, target="iree")), stock_context())
    assert "torch.prim.Loop" in {op.name for op in all_ops(module)}


@pytest.mark.parametrize("to", [None, "iree"])
def test_powers_of_negative_and_infinite_numbers(to):
    x, e = np.meshgrid(*[np.float32([-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, 3, np.inf])] * 2)
    with np.errstate(all="ignore"):
        case = make_case(
            "g (float[10,10] x, float[10,10] e) => (y) { y = Pow(x, e) }", {"x": x, "e": e}, expected=x**e
        )
    constants = """g (float[3] x) => (a, b, c) <float seven = {7}, float less = {-3}, float[1] many = {20}> {
        a = Pow(x, seven) b = Pow(x, less) c = Pow(x, many) }"""
    assert_all_match([case, make_case(constants, {"x": np.float32([-2, 0.5, -1])})], to=to)


def test_static_state_beside_a_scan_output_that_grows():
    text = """g (float[W] x, float[?] a, int64[2] s, int64 n, float[?] b, float[1] c, bool[?,?] mask)
        => (int64[?] i, float[2,?] folded, float[?] row, float[4] sum, int64[?] rows, int64[?] all, float[?,?] y)
        <int64[1] four = {4}, bool yes = {1}, int64[1] first = {0}, float fill = {-3}> {
        least, i = TopK<largest=0>(x, four) start = Add(least, a) folded = Reshape(start, s)
        last, each = Loop(n, yes, start) <body = g (int64 k, bool go, float[?] v) => (bool more, float[?] p, float[?] q)
            <int64 zero = {0}> { u = Add(b, v) f = Cast<to=1>(k) w = Add(u, f) t = Tanh(w)
            more = Less(k, zero) p = Identity(t) q = Identity(t) }>
        row = Squeeze(each, first) sum = Add(last, c) rows = Shape<end=1>(last) all = Shape(last)
        y = Where(mask, last, fill) }"""
    four = np.float32([3, 1, -2, 0.5])
    feeds = {"x": four, "a": four, "b": four, "c": four[:1], "s": np.int64([2, 2]), "n": np.array(2)}
    assert_all_match([make_case(text, feeds | {"mask": np.eye(4, dtype=bool)}, opset=16)], to="iree")


def test_a_sort_whose_dynamic_dim_a_product_fixes():
    text = """g (float[N,C] x, float[4,2] w) => (y, i, p) <int64[1] rows = {{0}}, int64[1] k = {{2}}> {{
        t = Relu(x) y, i = TopK<axis={}>(t, k) sums = ReduceL1(t, rows) p = MatMul(sums, w) }}"""
    assert_all_match([make_case(text.format(axis), dims={"N": 5, "C": 4}) for axis in (0, 1)], to="iree")
