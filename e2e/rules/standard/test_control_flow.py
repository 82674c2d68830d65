"""If, Loop and Scan, in the forms that exporters write."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_left_to_stock, assert_refused, make_case

YES, NO = np.array(True), np.array(False)


def floats(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def cases(models, opset=None):
    """From a name to a model and each set of feeds for it."""
    return [
        make_case(model, feeds, name=name, opset=opset)
        for name, (model, *runs) in models.items()
        for feeds in runs
    ]


def choice(then, otherwise, type="float[3]", before=""):
    return f"""g (bool c, {type} x, {type} z) => ({type} y) {{ {before}
        y = If(c) <then_branch = t () => (p) {{ {then} }}, else_branch = e () => (q) {{ {otherwise} }}> }}"""


def either_way(**feeds):
    return [{"c": c, **feeds} for c in (YES, NO)]


PAIR = either_way(x=floats(3), z=floats(3) + 2)
SQUEEZE = """g (float[n,{size}] x) => ({result} y) <int64[1] one = {{1}}> {{
    shape = Shape(x)  size = Gather(shape, one)  c = Equal(size, one)
    y = If(c) <then_branch = t () => (p) {{ p = Squeeze(x, one) }},
               else_branch = e () => (q) {{ q = Identity(x) }}> }}"""

BRANCHES = {
    "outer values": (choice("p = Identity(x)", "q = Identity(z)"), *PAIR),
    "constants": (
        choice("p = Constant<value_floats=[1.0,2.0,3.0]>()", "q = Constant<value_floats=[4.0,5.0,6.0]>()"),
        *PAIR,
    ),
    "times one": (choice("k = Constant<value_float=1.0>() p = Mul(x, k)", "q = Cast<to=1>(z)"), PAIR[0]),
    "computed outside too": (
        choice("p = Exp(x)", "q = Identity(w)", before="v = Exp(x) w = Add(v, z)"),
        PAIR[0],
    ),
    "unsigned": (
        choice("p = Identity(x)", "q = Identity(z)", "uint8[n]"),
        *either_way(x=np.uint8([200, 1]), z=np.uint8([3, 255])),
    ),
    "bool": (choice("p = Identity(x)", "q = Identity(z)", "bool"), *either_way(x=YES, z=NO)),
    "empty": (
        choice("p = Identity(x)", "q = Identity(z)", "float[0,2]"),
        {"c": NO, "x": floats(0, 2), "z": floats(0, 2)},
    ),
    "static squeeze": (SQUEEZE.format(size=1, result="float[n]"), {"x": floats(3, 1)}),
    "static non-squeeze": (SQUEEZE.format(size=2, result="float[n,2]"), {"x": floats(3, 2)}),
    "declared squeeze": (SQUEEZE.format(size="m", result="float[n]"), {"x": floats(3, 1)}),
    "declared non-squeeze": (SQUEEZE.format(size="m", result="float[n,m]"), {"x": floats(3, 2)}),
    "two dynamic results": (
        """g (bool c, float[a,b] x, float[a,b] z) => (y) {
        u, v = If(c) <then_branch = t () => (p, q) { p = Exp(x)  s = SequenceConstruct(z)
                                                     w = ConcatFromSequence<axis=0>(s)  q = Tanh(w) },
                      else_branch = e () => (p2, q2) { p2 = Identity(x)  q2 = Identity(z) }>
        y = Sub(u, v) }""",
        *either_way(x=floats(5, 7), z=floats(5, 7) + 1),
    ),
    "merged decoder": (
        """g (bool[1] use_cache_branch, float[b,s,4] x, float[b,past,4] cache, float[4,4] w)
            => (float[b,s,?] scores, float[b,?,4] present, float[?,?,4] cross) {
        scores, present, cross = If(use_cache_branch) <
            then_branch = t () => (a, k, none) {
                new = MatMul(x, w)  k = Concat<axis=1>(cache, new)  kt = Transpose<perm=[0,2,1]>(k)
                raw = MatMul(x, kt)  a = Softmax(raw)  none = Constant<value = float[0,1,4] {}>() },
            else_branch = e () => (a2, k2, cross2) {
                k2 = MatMul(x, w)  kt2 = Transpose<perm=[0,2,1]>(k2)  raw2 = MatMul(x, kt2)
                a2 = Softmax(raw2)  cross2 = Relu(x) }> }""",
        {"use_cache_branch": YES[None], "x": floats(2, 1, 4), "cache": floats(2, 3, 4), "w": floats(4, 4)},
        {"use_cache_branch": NO[None], "x": floats(2, 3, 4), "cache": floats(2, 0, 4), "w": floats(4, 4)},
    ),
}

UNTIL = """g (int64 n, bool c, float[d] x) => (float[d] y, float[?,d] rows) <float top = {20}> {
    y, rows = Loop(%s, c, x) <body = b (int64 i, bool go, float[d] s) => (bool more, float[d] t, float[d] row) {
        t = Add(s, s)  peak = ReduceMax<keepdims=0>(t)  more = Less(peak, top)  row = Neg(t) }> }"""
ONES = np.ones(2, np.float32)

LOOPS = {
    "exit or count": (UNTIL % "n", *({"n": np.array(n), "c": YES, "x": ONES} for n in (2, 2**63 - 1))),
    "exit only": (UNTIL % '""', {"n": np.array(0), "c": YES, "x": ONES / 64}),
    "halting": (
        """g (float[2] x) => (float[2] y) <float top = {20}, bool c = {1}> {
        y = Loop("", c, x) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] t) {
            t = Add(s, x)  total = ReduceSum<keepdims=0>(t)  more = Less(total, top) }> }""",
        {"x": ONES},
    ),
    "bounded search": (
        """g (float[2] x) => (float[?,2] rows) <float top = {9}, bool c = {1}, int64 n = {50}> {
        y, rows = Loop(n, c, x) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] t, float[2] r) {
            t = Add(s, x)  total = ReduceSum<keepdims=0>(t)  more = Less(total, top)  r = Neg(t) }> }""",
        {"x": ONES},
    ),
    "counted": (
        """g (int64 n, float[2] x) => (float[2] y, float[?,2] rows) {
        y, rows = Loop(n, "", x) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] t, float[2] r) {
            more = Identity(go)  t = Add(s, x)  r = Neg(t) }> }""",
        *({"n": np.array(n), "x": ONES} for n in (3, 0, -1)),
    ),
    "two dynamic states": (
        """g (int64 n, float[a,b] x) => (y) { x1 = Exp(x)  x2 = Neg(x)
        u, v = Loop(n, "", x1, x2) <body = b (int64 i, bool go, s, t) => (more, p, q) {
            more = Identity(go)  p = Add(s, t)  q = Sub(s, t) }>
        y = Mul(u, v) }""",
        {"n": np.array(3), "x": floats(5, 7)},
    ),
    "swap": (
        """g (int64 n, float[2] x, float[2] z) => (float[2] u, float[2] v) {
        u, v = Loop(n, "", x, z) <body = b (int64 i, bool go, a, b) => (more, p, q) {
            more = Identity(go)  p = Identity(b)  q = Identity(a) }> }""",
        {"n": np.array(3), "x": ONES, "z": -ONES},
    ),
    "nested captures": (
        """g (int64 n, float[k,2] x, float[2] z) => (float[2] y) <int64 two = {2}> {
        y = Loop(n, "", z) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] t) {
            more = Identity(go)  row = Gather(x, i)
            t = Loop(i, "", s) <body = c (int64 j, bool on, float[2] u) => (bool again, float[2] v) {
                again = Identity(on)  early = Less(j, two)
                v = If(early) <then_branch = p () => (float[2] a) { a = Add(u, row) },
                               else_branch = q () => (float[2] m) { m = Mul(u, z) }> }> }> }""",
        {"n": np.array(5), "x": floats(5, 2), "z": floats(2)},
    ),
    "scan": (
        """g (float[b] s, float[b,n] x) => (float[b] last, float[b,n] y) {
        last, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[b] a, float[b] row) => (float[b] t, float[b] u) { t = Add(a, row)  u = Neg(t) }> }""",
        {"s": floats(2), "x": floats(2, 5)},
    ),
}

GROWING = {
    "cache": (
        """g (int64 n, float[b,1,4] x, float[b,past,4] start) => (float[b,1,4] y, float[b,?,4] cache) {
        y, cache = Loop(n, "", x, start) <body = b (int64 i, bool go, float[b,1,4] h, float[b,?,4] k)
            => (bool more, float[b,1,4] out, float[b,?,4] longer) {
            more = Identity(go)  longer = Concat<axis=1>(k, h)  kt = Transpose<perm=[0,2,1]>(longer)
            raw = MatMul(h, kt)  a = Softmax(raw)  out = MatMul(a, longer) }> }""",
        *({"n": np.array(3), "x": floats(2, 1, 4), "start": floats(2, past, 4)} for past in (0, 2)),
    ),
    "from nothing": (
        """g (int64 n, float[2] x) => (float[?] y) <float[0] none = {}> {
        y = Loop(n, "", none) <body = b (int64 i, bool go, float[?] s) => (bool more, float[?] t) {
            more = Identity(go)  t = Concat<axis=0>(s, x) }> }""",
        *({"n": np.array(n), "x": floats(2)} for n in (0, 3)),
    ),
    "sum that starts as a scalar": (
        """g (float[4,3] x) => (float[3] y, float[4,3] rows) <float zero = {0}, int64 n = {4}> {
        y, rows = Loop(n, "", zero) <body = b (int64 i, bool go, s) => (bool more, t, r) {
            more = Identity(go)  row = Gather(x, i)  t = Add(s, row)  r = Neg(t) }> }""",
        {"x": floats(4, 3)},
    ),
}


def test_branches():
    assert_all_match(cases(BRANCHES))


def test_loops():
    assert_all_match(cases(LOOPS | GROWING))


def test_loop_that_is_not_entered():
    feeds = {"n": np.array(3), "c": NO, "x": ONES}
    assert_all_match([make_case(UNTIL % "n", feeds, expected=[ONES, np.zeros([0, 2], np.float32)])])


def test_batched_scan_pads_short_sequences():
    model = """g (int64[2] n, float[2,1] s, float[2,3,1] x) => (float[2,1] last, float[2,3,1] y) {
        last, y = Scan(n, s, x) <num_scan_inputs=1, directions=[1],
            body = b (float[1] a, float[1] row) => (float[1] t, float[1] u) { t = Add(a, row)  u = Identity(t) }> }"""
    feeds = {
        "n": np.array([3, 2]),
        "s": np.float32([[0], [10]]),
        "x": np.float32([[1, 2, 3], [4, 5, 6]])[..., None],
    }
    expected = [np.float32([[6], [19]]), np.float32([[3, 5, 6], [15, 19, 0]])[..., None]]
    assert_all_match([make_case(model, feeds, expected=expected, opset=8)])


def test_iree_agrees():
    pytest.importorskip("iree.compiler")
    models = BRANCHES | LOOPS | GROWING
    names = ["two dynamic results", "two dynamic states", "exit or count", "cache"]
    assert_all_match(cases({name: models[name][:2] for name in names}), to="iree")


def test_plain_branches_are_left_to_stock():
    assert_left_to_stock(choice("p = Add(x, z)", "q = Identity(x)"))


def test_second_run_changes_nothing():
    for name, (model, *_) in (BRANCHES | LOOPS | GROWING).items():
        module = tmpatch.import_onnx(as_model(model))
        before = str(module)
        assert not tmpatch.apply(module).rewrites, name
        assert str(module) == before, name


def test_refusals():
    assert_refused(SQUEEZE.format(size="m", result="float[]"), "one rank")
    assert_refused(
        """g (float[2] x) => (float[2] y) { y = Loop("", "", x)
            <body = b (int64 i, bool go, s) => (more, t) { more = Identity(go)  t = Neg(s) }> }""",
        "never ends",
    )
