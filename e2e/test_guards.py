"""What the IR assumes is checked at run time, with a message that names the input or the node."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, make_case
from tmpatch.backends.mlir.pipeline import find_ops
from tmpatch.driver.options import Options
from tmpatch.testing.batch import run_trials
from tmpatch.testing.trial import Case


def floats(*shape):
    return np.ones(shape, np.float32)


POSITIONS = """g (float[N,2] x, float[4,2] table) => (float[N,2] y) <int64[1] zero = {0}>
    { n = Shape<end=1>(x) rows = Slice(table, zero, n) [sum] y = Add(x, rows) }"""
LOOKUP = "g (float[4,2] x, int64[N] i) => (y) { [pick] y = Gather(x, i) }"
BROKEN = {
    "both called 'N'": (
        "g (float[N] a, float[N] b) => (y) { y = Add(a, b) }",
        {"a": floats(2), "b": floats(3)},
    ),
    "'sum': the shapes do not broadcast": (
        "g (float[N] a, float[M] b) => (y) { [sum] y = Add(a, b) }",
        {"a": floats(2), "b": floats(3)},
    ),
    "'sum': an operand's axis 0 has the size min(4, N)": (
        POSITIONS,
        {"x": floats(5, 2), "table": floats(4, 2)},
    ),
    "'pick': an index is out of range for a size of 4": (LOOKUP, {"x": floats(4, 2), "i": np.int64([0, 4])}),
    "'pick': an index is out of range": (LOOKUP, {"x": floats(4, 2), "i": np.int64([-5])}),
    "'put': an index is out of range": (
        "g (float[3] x, int64[1,1] i, float[1] u) => (y) { [put] y = ScatterND(x, i, u) }",
        {"x": floats(3), "i": np.int64([[3]]), "u": floats(1)},
    ),
    "'product': an operand's axis 1 has the size K, but must have L": (
        "g (float[2,K] a, float[L,2] b) => (y) { [product] y = MatMul(a, b) }",
        {"a": floats(2, 3), "b": floats(2, 2)},
    ),
    "'fold': the new shape does not hold": (
        "g (float[N] x) => (y) <int64[2] s = {-1, 4}> { [fold] y = Reshape(x, s) }",
        {"x": floats(6)},
    ),
    "'share': an integer is divided by 0": (
        "g (int64[3] a, int64[3] b) => (y) { [share] y = Div(a, b) }",
        {"a": np.int64([6, 7, 8]), "b": np.int64([2, 0, 1])},
    ),
    "'rest': an integer is divided by 0": (
        "g (float[N,M] x) => (y) { n = Shape<end=1>(x) m = Shape<start=1>(x) [rest] y = Mod(n, m) }",
        {"x": floats(3, 0)},
    ),
    "'count': delta is 0": (
        "g (int64 a, int64 b, int64 c) => (y) { [count] y = Range(a, b, c) }",
        {"a": np.array(0), "b": np.array(5), "c": np.array(0)},
    ),
    "'grow': mode 'edge' cannot pad an empty axis": (
        'g (float[N] x) => (y) <int64[2] p = {2, 2}> { [grow] y = Pad<mode="edge">(x, p) }',
        {"x": floats(0)},
    ),
    "'pool': its window is larger than its input": (
        "g (float[1,1,N] x) => (y) { [pool] y = MaxPool<kernel_shape=[2], strides=[2]>(x) }",
        {"x": floats(1, 1, 1)},
    ),
    "'cut': a step is 0": (
        "g (float[4] x, int64[1] s) => (y) <int64[1] a = {0}, int64[1] b = {3}> { [cut] y = Slice(x, a, b, a, s) }",
        {"x": floats(4), "s": np.int64([0])},
    ),
    "'best': an empty axis": (
        "g (float[2,N] x) => (y) { [best] y = ArgMax<axis=1>(x) }",
        {"x": floats(2, 0)},
    ),
    "'top': k is negative": (
        "g (float[3] x, int64[1] k) => (y, i) { [top] y, i = TopK(x, k) }",
        {"x": floats(3), "k": np.int64([-1])},
    ),
    "'spread': the shapes do not broadcast": (
        "g (float[N] x, int64[1] s) => (y) { [spread] y = Expand(x, s) }",
        {"x": floats(2), "s": np.int64([3])},
    ),
    "'drop': an operand's axis 0 must have the size 1": (
        "g (float[N,3] x) => (y) <int64[1] a = {0}> { [drop] y = Squeeze(x, a) }",
        {"x": floats(2, 3)},
    ),
    "'total': an axis is out of range": (
        "g (float[2,2] x, int64[1] a) => (y) { [total] y = ReduceSum(x, a) }",
        {"x": floats(2, 2), "a": np.int64([5])},
    ),
    "'pick': its indices are longer than its data on axis 1": (
        "g (float[2,N] x, int64[2,M] i) => (y) { [pick] y = GatherElements(x, i) }",
        {"x": floats(2, 2), "i": np.zeros((2, 3), np.int64)},
    ),
    "'turn': a length is out of range": (
        "g (float[3,2] x, int64[2] n) => (y) { [turn] y = ReverseSequence(x, n) }",
        {"x": floats(3, 2), "n": np.int64([4, 1])},
    ),
    "'grow': an empty axis cannot grow": (
        'g (float[1,1,N] x) => (y) <int64[3] s = {1, 1, 4}> { [grow] y = Resize(x, "", "", s) }',
        {"x": floats(1, 1, 0)},
    ),
    "'mean': it has nothing to pool": (
        "g (float[1,1,N] x) => (y) { [mean] y = GlobalAveragePool(x) }",
        {"x": floats(1, 1, 0)},
    ),
    "'deal': the axis does not split into 4 parts": (
        "g (float[N] x) => (a, b, c, d) { [deal] a, b, c, d = Split<num_outputs=4>(x) }",
        {"x": floats(5)},
    ),
    "'thin': its ratio is not in": (
        "g (float[2] x, float r) => (y) <bool t = {1}> { [thin] y = Dropout(x, r, t) }",
        {"x": floats(2), "r": floats()},
    ),
    "'conv': axis 2 of its result would have a negative size": (
        "g (float[1,1,N] x, float[1,1,4] w) => (y) { [conv] y = Conv(x, w) }",
        {"x": floats(1, 1, 1), "w": floats(1, 1, 4)},
    ),
}


def messages(module):
    return [op.attributes["message"].value for op in find_ops(module, "torch.runtime.assert")]


def test_a_broken_assumption_stops_the_run_and_says_where():
    cases = [Case(message, as_model(text), feeds) for message, (text, feeds) in BROKEN.items()]
    for case, outcome in run_trials(cases, Options(target="iree")):
        assert (outcome.status, outcome.stage) == ("failed", "run") and case.name in outcome.detail, outcome


def test_the_last_valid_inputs_pass():
    cases = [
        make_case(POSITIONS, {"x": floats(4, 2), "table": floats(4, 2)}),
        *(make_case(LOOKUP, {"x": floats(4, 2), "i": np.int64(i)}) for i in ([3, -4], [])),
    ]
    assert [outcome.status for _, outcome in run_trials(cases)] == ["right"] * 3


def test_checks_of_input_sizes_come_first_and_only_once():
    text = "g (float[N] a, float[M] b) => (y) { t = Exp(a) u = Add(t, b) v = Mul(a, b) y = Sub(u, v) }"
    module = tmpatch.import_onnx(as_model(text))
    assert len(messages(module)) == 2
    assert str(module).rindex("torch.runtime.assert") < str(module).index("onnx.Exp")


@pytest.mark.parametrize("text", [text for text, _ in BROKEN.values()])
def test_a_second_run_adds_no_guard_and_an_option_removes_them(text):
    module = tmpatch.import_onnx(as_model(text))
    once = str(module)
    tmpatch.apply(module)
    assert messages(module) and str(module) == once
    assert not messages(tmpatch.import_onnx(as_model(text), guards=False))


def test_a_check_of_an_input_size_informs_the_later_nodes():
    """As in GPT-2's step: the position is looked up first, so the mask's slice is never cut short."""
    text = """g (float[N] past, float[4] table) => (float[?] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        n = Shape(past) [place] p = Gather(table, n) m = Add(n, one) mask = Slice(table, zero, m)
        all = Concat<axis=0>(past, p) y = Mul(all, mask) }"""
    model = as_model(text)
    assert messages(tmpatch.import_onnx(model)) == ["node 'place': an index is out of range for a size of 4"]
    last, beyond = ({"past": floats(size), "table": floats(4)} for size in (3, 4))
    outcomes = dict(run_trials([good := make_case(model, last), bad := Case("", model, beyond)]))
    assert outcomes[good].status == "right" and "out of range" in outcomes[bad].detail
