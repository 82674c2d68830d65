"""`compile` runs what it built."""

import json

import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model
from tmpatch import ops
from tmpatch.targets import plain, producer
from tmpatch_passes.targets.iree import iree

pytest.importorskip("iree.compiler")

CHAIN = (
    "g (float[N,L] x) => (float[N,L] y) { [first] a = Abs(x) [second] b = Softsign(a) [third] y = Exp(b) }"
)
WRONG_ON_LONG_ROWS = """from tmpatch import ops, rule

@rule("Softsign", (1, 22))
def softsign(x):
    return ops.where(ops.arange(x.shape[-1]) < 16, x / (1 + abs(x)), 0)
"""


def test_a_planted_fault_is_refused_by_name_and_nothing_is_written(command, tmp_path):
    onnx.save(as_model(CHAIN), tmp_path / "m.onnx")
    (tmp_path / "wrong.py").write_text(WRONG_ON_LONG_ROWS)
    (output := tmp_path / "m.vmfb").write_text("old")
    words = ["compile", tmp_path / "m.onnx", "-o", output, "--load-rules", tmp_path / "wrong.py", "--json"]
    code, out, _ = command(*words)
    (finding,) = json.loads(out)["findings"]
    assert (code, finding["kind"], finding["nodes"]) == (1, "wrong", ["second"])
    assert output.read_text() == "old"
    code, out, _ = command(*words, "--no-verify")
    assert code == 0 and json.loads(out)["unchecked"] and output.stat().st_size > 100


def test_a_fusion_that_goes_wrong_is_undone(tmp_path):
    def fuse_badly(function):
        for call in function.calls():
            if call.origin.op == "Exp" and (before := producer(call.tensors[0])):
                function.replace(call, before.result + 1)

    target = iree.derive("careless", passes=[fuse_badly])
    result = tmpatch.compile(as_model(CHAIN), tmp_path / "m.vmfb", to=target)
    assert "no fusion round 'third'" in result.fallback and not result.unchecked
    (y,) = tmpatch.Session(result.output).run(None, {"x": np.float32([[3]])})
    np.testing.assert_allclose(y, np.exp([[0.75]]), rtol=1e-6)


def test_real_inputs_reach_what_made_up_ones_do_not(tmp_path):
    target = iree.derive("saturating")

    @target.spells("aten.abs")
    def saturating(x, **result):
        return ops.minimum(plain("abs", x, **result), 100)

    model = as_model("g (float[2] x) => (float[2] y) { [size] y = Abs(x) }")
    assert not tmpatch.compile(model, tmp_path / "m.vmfb", to=target).unchecked
    with pytest.raises(tmpatch.CompileError, match="Abs node 'size'"):
        tmpatch.compile(model, tmp_path / "m.vmfb", to=target, inputs={"x": np.float32([1, -500])})
    with pytest.raises(tmpatch.TmpatchError, match="no input named 'z'"):
        tmpatch.compile(model, tmp_path / "m.vmfb", inputs={"z": np.float32([1, 2])})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            """(float[64,64] x) => (float[64,64] y) <float k = {1e6}>
            { p = MatMul(x, x) t = Tanh(p) e = Exp(t) a = Mul(e, k) y = Sin(a) }""",
            "differs from itself",
        ),
        ("(float[9] x) => (float[9] y) { r = RandomNormalLike(x) y = Add(x, r) }", "random draws"),
        (
            "(float[2] x, int64[1] k) => (float[1] y) <int64 i = {7}> { m = Add(k, i) y = Gather(x, m) }",
            "cannot run",
        ),
        ("(bfloat16[3000] x) => (bfloat16[1] y) { y = ReduceL1(x) }", "only onnx.reference"),
    ],
    ids=["chaotic", "random", "no inputs fit", "the reference sums in 16 bits"],
)
def test_a_right_model_that_cannot_be_judged_is_written(text, reason, tmp_path):
    result = tmpatch.compile(as_model(f"g {text}"), tmp_path / "m.vmfb")
    assert reason in result.unchecked[0] and not result.fallback


def test_a_file_for_another_cpu_is_not_run(tmp_path):
    flags = ["--iree-llvmcpu-target-triple=aarch64-unknown-linux-gnu"]
    result = tmpatch.compile(as_model(CHAIN), tmp_path / "m.vmfb", cpu="generic", flags=flags)
    assert "cannot run code for that CPU" in result.unchecked[0]


def test_a_loop_that_never_ends_on_made_up_inputs_is_left_unchecked(tmp_path):
    model = as_model("""g (float x) => (float y) <bool go = {1}, float far = {1e9}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool more, float w) {
            w = Identity(v) more = Less(v, far) }> }""")
    result = tmpatch.compile(model, tmp_path / "model.vmfb")
    assert "onnxruntime hung" in result.unchecked[0]
    assert tmpatch.Session(result.output).run(None, {"x": np.array(2e9, np.float32)})[0] == 2e9


def test_made_up_inputs_grow_until_they_hold_a_window(tmp_path):
    model = as_model("g (float[1,1,N] x) => (y) { y = MaxPool<kernel_shape=[4], strides=[4]>(x) }")
    assert not tmpatch.compile(model, tmp_path / "m.vmfb").unchecked


@pytest.mark.parametrize("is_external", [False, True])
def test_a_fault_is_traced_among_large_weights(is_external, tmp_path):
    target = iree.derive("careless")

    @target.spells("aten.abs")
    def too_large(x, **result):
        return plain("abs", x, **result) * 2

    model = as_model("g (float[N,256] x) => (y) { p = MatMul(x, w) [size] a = Abs(p) y = MatMul(a, w) }")
    weight = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=is_external)
    assert not tmpatch.compile(path, tmp_path / "m.vmfb").unchecked
    with pytest.raises(tmpatch.CompileError, match="Abs node 'size'"):
        tmpatch.compile(path, tmp_path / "m.vmfb", to=target)


def test_an_optional_is_not_judged_by_the_reference(tmp_path):
    model = as_model("g (float[2] x) => (float[2] y) { o = Optional(x) y = OptionalGetElement(o) }", 29)
    assert not tmpatch.compile(model, tmp_path / "m.vmfb").fallback
