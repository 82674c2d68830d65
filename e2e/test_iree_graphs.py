"""Graphs that are right on linalg, and that IREE once got wrong or did not compile."""

import numpy as np
import pytest

from e2e.harness import assert_all_match, make_case

pytest.importorskip("iree.compiler")

GRAPHS = {
    "mean with ceil_mode": "g (float[N,C,6] x) => (y) { y = AveragePool<ceil_mode=1, kernel_shape=[3]>(x) }",
    "dim squeezed beside a pool": """g (float[2,one,H,W] x) => (float[2,H,W] y, float[2,one,?,?] z) <int64[1] a = {1}> {
        t = Neg(x)
        y = Squeeze(t, a)
        z = MaxPool<kernel_shape=[2,2], pads=[0,1,0,1], strides=[2,1]>(t) }""",
    "strided slice reduced": """g (float[N,4,H,W] x) => (float[?,?] y)
        <int64[1] end = {99}, int64[1] two = {2}, int64[2] axes = {0, 1}> {
        n = Shape<end=1>(x)
        start = Sub(n, two)
        rows = Slice(x, start, end, two, two)
        y = ReduceL2<keepdims=0>(rows, axes) }""",
    "order of a dynamic axis": "g (int64[N] x) => (int64[?] y, int64[?] i) { y, i = Unique(x) }",
    "indices of the best": "g (float[N] x) => (int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }",
    "best among dynamic axes": "g (float[N,H,W,3] x) => (int64[N,H,W] y) { y = ArgMax<axis=3, keepdims=0>(x) }",
    "running sum among dynamic axes": "g (float[N,H,W,3] x) => (y) <int64 a = {3}> { y = CumSum(x, a) }",
    "output beside a loop's state": """g (float[N,6] x, int64 n) => (float[N,12] wide, float[N,6] y) {
        joined = Concat<axis=1>(x, x)
        wide = Tanh(joined)
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?,?] s) => (bool more, float[?,?] t) {
            more = Identity(go)
            t = Sin(s) }> }""",
    "recurrence in a branch": """g (float[1,N,1] x, bool c) => (float[1,N,1] y) <float[1,3,1] w = {0.5, -1, 2}> {
        y = If(c) <then_branch = a () => (float[1,N,1] p) { u, p = GRU<hidden_size=1>(x, w, w) },
                   else_branch = b () => (float[1,N,1] q) { q = Neg(x) }> }""",
}


def test_graphs():
    dims = {"one": 1, "H": 5, "N": 3}
    cases = [make_case(text, dims=dims, opset=18, name=name) for name, text in GRAPHS.items()]
    assert_all_match(cases, backend="iree")


@pytest.mark.parametrize("backend", ["jit", "iree"])
def test_powers_of_negative_and_infinite_numbers(backend):
    x, e = np.meshgrid(*[np.float32([-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, 3, np.inf])] * 2)
    with np.errstate(all="ignore"):
        case = make_case(
            "g (float[10,10] x, float[10,10] e) => (y) { y = Pow(x, e) }", {"x": x, "e": e}, expected=x**e
        )
    constants = """g (float[3] x) => (a, b, c) <float seven = {7}, float less = {-3}, float[1] many = {20}> {
        a = Pow(x, seven) b = Pow(x, less) c = Pow(x, many) }"""
    assert_all_match([case, make_case(constants, {"x": np.float32([-2, 0.5, -1])})], backend=backend)
