"""`--to`, `--keep` and `--expand` on every command."""

import numpy as np
import pytest

import tmpatch as api
from e2e.harness import as_model
from tmpatch.backends.iree.tools import has_iree
from tmpatch.driver.options import Options
from tmpatch.testing.batch import run_trials
from tmpatch.testing.trial import Case

needs_iree = pytest.mark.skipif(not has_iree(), reason="IREE is not installed")

CHAIN = """g (float[4] x) => (float[4] y) {
    ["a,b"] a = Relu(x)
    [soft] s = Softsign(a)
    [last] y = Neg(s)
}"""
UNSIGNED = "g (uint8[3] x) => (uint8[3] y, uint8[3] z) { y = Identity(x) z = Add(x, x) }"
# Stock's StableHLO pads the wrong side of the last window.
CEIL_MODE = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) {
    y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)
}"""
VENDOR = f'''
from tmpatch_passes.targets.stablehlo.target import stablehlo

npu = stablehlo.derive("npu", native=["Softsign"])
npu.fault("MaxPool", "misplaces the last window", witness="""{CEIL_MODE[2:]}""")
plain = "(float[1,1,2,2] x) => (float[1,1,1,1] y) {{ y = MaxPool<kernel_shape=[2,2]>(x) }}"
npu.fault("MaxPool", "long gone", witness=plain)
'''
# Wrong for one target only, which shows whom the rules served.
BROKEN = """
from tmpatch_passes.targets.linalg.target import linalg

broken = linalg.derive("broken")


@broken.spells("aten.neg")
def forgets_the_sign(x, *, shape, dtype):
    return x * 1
"""


@pytest.fixture
def plugin(tmp_path):
    def write(text, name="plugin.py"):
        (tmp_path / name).write_text(text)
        return "--load-rules", tmp_path / name

    return write


def verdicts(result):
    return {use["op"]: use["verdict"] for use in result["ops"]}


def test_results_name_the_target(tmpatch, saved):
    model = saved(CHAIN)
    for flags, named in [
        ((), ("linalg", "iree")),
        (("--to", "linalg"), ("linalg", "linalg")),
        (("--to", "torch", "--target", "tosa"), ("torch", "tosa")),
    ]:
        (result,) = tmpatch("check", model, "--json", *flags).json
        assert (result["ok"], result["to"], result["target"]) == (True, *named)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "--to", "gpu"], "unknown target 'gpu'; choose from torch, "),
        (["verify", "--to", "torch"], "unknown target 'torch'"),
        (["check", "--to", "tosa", "--target", "iree"], "--target goes with --to torch"),
        (["compile", "--to", "tosa", "-o", "never.vmfb"], "use `tmpatch lower --to tosa`"),
        (["check", "--stock", "--keep", "Relu"], "cannot go with --stock"),
        (["check", "--keep", "Rellu"], "nothing to keep"),
        (["verify", "--expand", "Relu,Rellu"], "nothing to expand"),
    ],
)
def test_bad_flags(tmpatch, saved, words, message):
    run = tmpatch(*words, saved(CHAIN))
    assert run.code == 2 and message in run.err


@pytest.mark.parametrize("to", ["tosa", "stablehlo"])
def test_a_batch_runs_another_dialect_with_its_signs(to):
    values = np.array([0, 128, 255], np.uint8)
    cases = [Case(name, as_model(UNSIGNED), {"x": values}) for name in "ab"]
    for _, outcome in run_trials(cases, Options(target=to)):
        assert outcome.status == "ran", outcome
        assert [output.dtype for output in outcome.outputs] == [np.uint8] * 2
        assert [output.tolist() for output in outcome.outputs] == [[0, 128, 255], [0, 0, 254]]


def test_verify_and_reduce_run_the_chosen_dialect(tmpatch, saved, tmp_path):
    model = saved(CEIL_MODE)
    assert tmpatch("verify", model, "--stock", "--json").json["status"] == "right"
    result = tmpatch("reduce", model, "--stock", "--to", "stablehlo", "-o", tmp_path / "bug", "--json").json
    assert result["status"] == "wrong" and "--to stablehlo" in result["command"]
    result = tmpatch("verify", model, "--stock", "--to", "stablehlo", "--json").json
    assert (result["status"], result["to"]) == ("wrong", "stablehlo")


def test_the_rules_serve_the_target_in_every_part_of_a_model(tmpatch, saved, plugin, tmp_path):
    flags = [saved(CHAIN), *plugin(BROKEN), "--to", "broken", "--expand", "a,b,last", "--json"]
    assert tmpatch("verify", *flags).json["divergence"]["node"] == "last"
    result = tmpatch("reduce", *flags, "-o", tmp_path / "bug").json
    assert result["nodes"] == ["last"] and result["command"].count("--expand") == 1


@needs_iree
def test_backend_iree_means_to_iree(tmpatch, saved):
    result = tmpatch("verify", saved(CHAIN), "--to", "iree", "--json").json
    assert (result["status"], result["to"]) == ("right", "iree")


@needs_iree
def test_check_names_the_node_that_iree_cannot_compile(tmpatch, saved):
    model = saved("g (float[4] x) => (float[4] y) { a = Neg(x) [odd] y = Swish(a) }", 24)
    (result,) = tmpatch("check", model, "--stock", "--to", "iree", "--json").json
    assert [(each["nodes"], each["stage"]) for each in result["findings"]] == [(["odd"], "to-iree")]


def test_lower_to_iree_writes_the_patched_ir(tmpatch, saved):
    run = tmpatch("lower", saved(CHAIN), "--to", "iree")
    assert run.code == 0 and '"onnx.Relu"' in run.out


def test_a_kept_node_passes_stocks_converter(tmpatch, saved):
    run = tmpatch("lower", saved(CHAIN), "--to", "torch", "--keep", "Relu")
    assert run.code == 0 and run.out.count("torch.operator") == 1 and '"onnx.Relu"' in run.out


def test_check_goes_around_kept_nodes(tmpatch, saved):
    (result,) = tmpatch("check", saved(CHAIN), "--keep", "a,b,Neg", "--expand", "soft", "--json").json
    assert result["ok"] and verdicts(result) == {"Relu": "kept", "Softsign": "rewritten", "Neg": "kept"}


def test_check_still_finds_what_fails_beside_a_kept_node(tmpatch, saved, plugin):
    rule = "from tmpatch_passes.targets.linalg import linalg\nrash = linalg.derive('rash')\n"
    rule += "rash.converts_always('Swish')\n"
    model = saved("g (float[4] x) => (float[4] y) { a = Relu(x) y = Swish(a) }", 24)
    (result,) = tmpatch("check", model, *plugin(rule), "--to", "rash", "--keep", "Relu", "--json").json
    assert not result["ok"] and verdicts(result) == {"Relu": "kept", "Swish": "blocked"}


def test_a_kept_node_cannot_go_on_to_linalg(tmpatch, saved, tmp_path):
    model = saved(CHAIN)
    run = tmpatch("lower", model, "--to", "linalg", "--keep", "soft")
    assert (run.code, run.out) == (1, "") and "--to torch --target linalg" in run.err
    (finding,) = tmpatch("verify", model, "--keep", "soft", "--json").json["findings"]
    assert (finding["kind"], finding["nodes"]) == ("kept", ["soft"])
    run = tmpatch("reduce", model, "--keep", "soft", "-o", tmp_path / "bug")
    assert run.code == 2 and "cannot go on to linalg" in run.err


@pytest.mark.parametrize(
    ("reader", "is_typed"),
    [("b = Relu(a) y = Neg(b)", True), ("y = Flatten(a)", False), ("y = Add(a, x)", False)],
)
def test_an_unknown_op_is_kept_if_the_model_gives_its_type(reader, is_typed):
    header = '<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>'
    text = f"{header} g (float[2,8] x) => (float[2,8] y) {{ a = acme.Frob(x) {reader} }}"
    assert api.check(text.encode(), keep="acme.Frob").ok == is_typed


def test_the_audit_judges_each_fault_on_the_targets_route(tmpatch, plugin):
    run = tmpatch("rules", "--audit", "--op", "MaxPool", *plugin(VENDOR), "--to", "npu", "--json")
    rows = run.json["rules"]
    own = {row["reason"]: row["verdict"] for row in rows if row["target"] == "npu"}
    assert run.code == 1 and own == {"misplaces the last window": "needed", "long gone": "not-needed"}
    assert "retire this fault" in rows[-1]["detail"]


def test_sweep_serves_the_target_and_finds_a_recipe_in_its_own_file(tmpatch, plugin, tmp_path):
    recipe = "from tmpatch.testing import recipe\n@recipe('Neg')\ndef seven(d):\n"
    recipe += "    d.node(d.input(d.values((7,), 'float32')))\n"
    rule = "from tmpatch import rule\n@rule('Neg', (1, 6, 13))\ndef neg(x):\n    return -x\n"
    flags = [
        *plugin(BROKEN),
        *plugin(rule, "rule.py"),
        *plugin(recipe, "recipe.py"),
        "-o",
        tmp_path / "failures",
    ]
    cases = tmpatch(
        "sweep", "--op", "Neg", "--cases", 2, "--no-stock", "--to", "broken", "--json", *flags
    ).json["cases"]
    assert [(case["status"], "7]" in case["summary"]) for case in cases] == [("wrong", True)] * 2
