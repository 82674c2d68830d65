"""`verify` must call a wrong model wrong and a right one right, also where that is hard to tell."""

import pickle
import signal

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tmpatch as api
from e2e.harness import as_model
from tmpatch.diagnose import experiment
from tmpatch.diagnose.precision import scales
from tmpatch.diagnose.same_draws import random_nodes, with_same_draws
from tmpatch.processes.forking import run_forked
from tmpatch.testing.oracles import onnxruntime_outputs

NEG = "g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }"


@pytest.fixture
def rule_file(tmp_path):
    def write(op, version, parameters, result):
        path = tmp_path / "mine.py"
        path.write_text(
            f"from tmpatch import ops, rule\n@rule({op!r}, {version})\ndef mine({parameters}):\n    return {result}\n"
        )
        return path

    return write


def with_weights(text, opset=20, dtype=np.float32, **shapes):
    model, random = as_model(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.standard_normal(shape) * 2 / np.sqrt(shape[0])
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(dtype), name))
    return model


def test_the_oracle_gets_the_users_file_and_not_the_importers_reading(saved, monkeypatch):
    def misread(*args):
        model, warnings = load(*args)
        model.graph.node[0].op_type = "Abs"
        return model, warnings

    load = experiment.load_onnx
    monkeypatch.setattr(experiment, "load_onnx", misread)
    assert api.verify(saved(NEG)).status == "wrong"


def test_shifted_weights_are_noted():
    model = as_model(
        "g (uint8[1,2] x) => (int32[1,1] y) <int8[2,1] w = {-3, 5}> { y = MatMulInteger(x, w) }", 20
    )
    result = api.verify(model)
    assert result.ok and "shifted to uint8" in result.notes[0]


DETECTOR = """g (float[1,6,{count}] x) => (float[1,6,{count}] found)
    <float step = {{0.05}}, int8 zero = {{0}}, float pixels = {{6400}}, int64[2] parts = {{4, 2}}> {{
    square = Mul(x, x)
    codes = QuantizeLinear(square, step, zero)
    h = DequantizeLinear(codes, step, zero)
    b, c = Split<axis = 1>(h, parts)
    unit = Sigmoid(b)
    boxes = Mul(unit, pixels)
    [scoring] scores = Softmax<axis = 1>(c)
    found = Concat<axis = 1>(boxes, scores) }}"""


@pytest.mark.parametrize("count", [1, 50])
def test_scores_are_not_judged_by_the_pixels_beside_them(tmpatch, saved, rule_file, count):
    rule = rule_file("Softmax", 13, "x, *, axis", "ops.softmax(x, axis) + 0.02")
    run = tmpatch("verify", "--json", saved(DETECTOR.format(count=count), 20), "--load-rules", rule)
    assert (run.json["status"], run.json["divergence"]["node"]) == ("wrong", "scoring")


def test_a_slice_of_another_order_has_its_own_scale():
    values = np.concatenate([np.full((10, 4), 500.0), np.full((10, 1), 0.5)], axis=1)
    assert scales(values)[0].tolist() == [500, 500, 500, 500, 0.5]


def chaotic(dtype, rounding):
    """Eight layers, each of which enlarges a difference."""
    layers = "\n".join(
        f"p{i} = MatMul(x{i}, w) [act{i}] t{i} = Softsign(p{i}) s{i} = Mul(t{i}, gain) "
        + rounding.format(i=i, j=i + 1)
        for i in range(8)
    )
    name = "float16" if dtype == np.float16 else "float"
    model = with_weights(
        f"g ({name}[16,64] x0) => ({name}[16,64] x8) {{ {layers} }}", dtype=dtype, w=(64, 64)
    )
    model.graph.initializer.append(numpy_helper.from_array(np.array(4, dtype), "gain"))
    return model


QUANTISED = "q{i}, k{i}, z{i} = DynamicQuantizeLinear(s{i}) x{j} = DequantizeLinear(q{i}, k{i}, z{i})"


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float16, "x{j} = Sin(s{i})"), (np.float32, QUANTISED)])
def test_where_rounding_spreads_a_model_is_compared_in_segments(tmpatch, saved, rule_file, dtype, rounding):
    model = saved(chaotic(dtype, rounding))
    nearly = rule_file("Softsign", (1, 22), "x", "(x.widen() / (abs(x.widen()) + 1.0001)).to(x.dtype)")
    right = tmpatch("verify", "--json", model, "--load-rules", nearly).json
    assert right["status"] == "right" and "in segments" in right["notes"][0]


def test_a_small_fault_is_found_within_a_stretch(tmpatch, saved, rule_file):
    off = rule_file("Softsign", (1, 22), "x", "x / (abs(x) + 1.01)")
    run = tmpatch("verify", "--json", saved(chaotic(np.float32, QUANTISED)), "--load-rules", off)
    assert (run.json["status"], run.json["divergence"]["node"]) == ("wrong", "act0")


def test_an_output_gets_no_slack_from_a_narrow_float_elsewhere(tmpatch, saved, rule_file):
    model = "g (float[9] x) => (float16[9] h, float[9] y) { h = Cast<to=10>(x) y = Softsign(x) }"
    rule = rule_file("Softsign", (1, 22), "x", "x / (abs(x) + 1) * 1.003")
    run = tmpatch("verify", "--json", saved(model, 20), "--load-rules", rule)
    assert [bool(output["mismatch"]) for output in run.json["outputs"]] == [False, True]


def test_what_follows_a_random_op_is_verified(tmpatch, saved, wrong_rule):
    model = saved(
        """g (float[N,8] x) => (float[N,8] y) <float ratio = {0.3}, bool training = {1}> {
        [drop] d, kept = Dropout(x, ratio, training) [after] y = Softsign(d) }""",
        20,
    )
    right = tmpatch("verify", model)
    assert (
        "matches onnxruntime" in right.out and "same draws in place of the random drop (Dropout)" in right.out
    )
    assert (
        tmpatch("verify", "--json", model, "--load-rules", wrong_rule).json["divergence"]["node"] == "after"
    )


@pytest.mark.parametrize(
    ("node", "opset", "mean"),
    [
        ("RandomUniformLike<low=2.0, high=4.0>(x)", 9, 3),
        ("RandomNormal<shape=[500,2], mean=5.0>()", 20, 5),
        ("Bernoulli(x)", 20, 0.25),
        ("Multinomial<sample_size=2>(x)", 13, 0.5),
    ],
)
def test_the_same_draws_have_the_ops_distribution(node, opset, mean):
    model = with_same_draws(as_model(f"g (float[N,2] x) => (y) {{ y = {node} }}", opset), seed=0)
    (y,) = onnxruntime_outputs(model, {"x": np.full((500, 2), 0.25, np.float32)})
    assert not random_nodes(model) and y.shape == (500, 2) and abs(y.mean() - mean) < 0.1


def test_a_known_fault_of_the_oracle_is_reported_as_that():
    model = as_model("g (float[3] x) => (float[1] y) { y = ReduceMax(x) }", 20)
    result = api.verify(model, {"x": np.float32([1, np.nan, 2])})
    assert (result.status, result.oracle) == ("right", "reference")
    assert "onnxruntime has a known fault" in result.notes[0]


@pytest.mark.parametrize("names", [("mask", "past_key"), ("a", "b")])
def test_a_decoders_mask_is_made_as_long_as_its_cache_and_tokens(names):
    mask, cache = names
    model = f"""g (float[B,new,4] x, float[B,total,1] {mask}, float[B,old,4] {cache}) => (float[B,?,8] y) {{
        keys = Concat<axis=1>({cache}, x)
        y = Concat<axis=2>(keys, {mask}, {mask}, {mask}, {mask}) }}"""
    result = api.verify(as_model(model, 20))
    assert result.ok
    assert [run.inputs for run in result.runs] == [
        "B=2, new=2, total=4, old=2",
        "B=1, new=1, total=2, old=1",
        "B=3, new=5, total=12, old=7",
    ]


def test_sizes_that_were_tried_in_vain_are_listed(tmpatch, saved):
    run = tmpatch(
        "verify", saved("g (float[N,M] x) => (float[1009] y) <int64[1] s = {1009}> { y = Reshape(x, s) }")
    )
    assert run.code == 2 and "made up, with N=2, M=2" in run.err


def test_a_fault_at_other_sizes_is_found_and_reduced(tmpatch, saved, rule_file, tmp_path):
    rule = rule_file("Neg", 13, "x", "x * (1 - x.shape[0])")
    run = tmpatch("verify", saved(NEG), "--load-rules", rule)
    assert run.code == 1 and "right on N=2\nwrong on N=1" in run.out
    assert tmpatch("reduce", saved(NEG), "--load-rules", rule, "-o", tmp_path / "case").code == 0


def test_inputs_repeat(tmpatch, saved, tmp_path):
    paths = [tmp_path / "a.npz", tmp_path / "b.npz"]
    for rows, path in enumerate(paths):
        np.savez(path, x=np.ones((rows, 3), np.float32))
    run = tmpatch("verify", "--json", saved(NEG), "--inputs", paths[0], "--inputs", paths[1])
    assert [(r["inputs"], r["outputs"][0]["type"]) for r in run.json["runs"]] == [
        (str(paths[0]), "float32[0,3]"),
        (str(paths[1]), "float32[1,3]"),
    ]


def test_a_compiled_file_is_checked_against_its_model(tmpatch, saved, tmp_path):
    pytest.importorskip("iree.compiler")
    vmfb = api.compile(saved(NEG), tmp_path / "model.vmfb", dims={"N": 5}).output
    assert tmpatch("verify", saved(NEG), "--vmfb", vmfb).code == 0
    assert (
        tmpatch("verify", "--json", saved(NEG.replace("Neg", "Abs")), "--vmfb", vmfb).json["status"]
        == "wrong"
    )
    assert "not a file that" in tmpatch("verify", saved(NEG), "--vmfb", saved(NEG)).err


def test_onnxruntime_takes_arrays_that_crossed_a_pipe():
    feeds = pickle.loads(pickle.dumps({"x": np.ones((1, 3), np.float32)}))
    assert onnxruntime_outputs(as_model(NEG), feeds)[0].tolist() == [[-1, -1, -1]]


def test_reduce_cuts_before_a_contrib_op(tmpatch, saved, tmp_path):
    (tmp_path / "mine.py").write_text(
        'from tmpatch import rule\n@rule("Gelu", 1, domain="com.microsoft")\ndef mine(x):\n    return x * 2\n'
    )
    model = "g (float[4] x) => (float[4] y) { a = Neg(x) b = Erf(a) [gelu] y = com.microsoft.Gelu(b) }"
    path = saved(model, {"": 20, "com.microsoft": 1})
    run = tmpatch("reduce", "--json", path, "--load-rules", tmp_path / "mine.py", "-o", tmp_path / "case")
    assert run.json["nodes"] == ["gelu"]


def test_children_end_cleanly_where_sigchld_is_ignored():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert api.verify(as_model(NEG)).ok
        assert [run_forked(lambda code=code: code) for code in (0, 3)] == [0, 3]
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_an_interrupted_reduce_leaves_its_best_model(deep_network, tmp_path):
    @api.rule("Softsign", (1, 22))
    def wrong(x):
        return x / (x * x + 1)

    def interrupt(step):
        if step.startswith("trying 30 "):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.reduce(deep_network, tmp_path / "case", rules=[wrong], progress=interrupt)
    assert len(onnx.load(tmp_path / "case" / "model.onnx").graph.node) == 60


def test_any_order_is_right_for_an_unsorted_top_k():
    text = (
        "g (float[4,5] x) => (float[4,3] y, int64[4,3] i) <int64[1] k = {3}> { y, i = TopK<sorted=0>(x, k) }"
    )
    result = api.verify(as_model(text))
    assert result.ok and "sorted=0" in result.notes[0]


def test_segments_do_not_excuse_a_nan():
    """In float16 the squares overflow, which each segment does on both sides. onnxruntime's whole run does not."""
    model = as_model("""g (float16[4,50] x) => (float16[4,50] y) <int64[1] last = {1}> {
        squares = Mul(x, x) power = ReduceMean(squares, last) mean = ReduceMean(x, last) square = Mul(mean, mean)
        variance = Sub(power, square) deviation = Sqrt(variance) centred = Sub(x, mean)
        y = Div(centred, deviation) }""")
    feeds = {"x": np.random.default_rng(0).normal(300, 20, (4, 50)).astype(np.float16)}
    result = api.verify(model, feeds, to="linalg:narrow-arithmetic")
    assert result.status == "wrong" and "nan" in result.detail and not result.notes
    assert api.verify(model, feeds).ok
