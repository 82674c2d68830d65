import shlex

import numpy as np
import onnx
import pytest

from tmpatch.diagnose.reduce import minimise

ADD = """g (float[N,3] a, float[M,3] b) => (float[?,3] y) {
    [neg] c = Neg(a)
    [add] d = Add(c, b)
    [abs] y = Abs(d)
}"""


def test_verify_reports_each_output(tmpatch, saved):
    run = tmpatch("verify", "--json", saved(ADD), "--dim", "N=5", "--dim", "M=1")
    assert (run.code, run.json["status"], run.json["oracle"]) == (0, "right", "onnxruntime")
    assert [(o["name"], o["type"], o["max_abs_error"]) for o in run.json["outputs"]] == [
        ("y", "float32[5,3]", 0)
    ]


def test_verify_traces_a_crash_at_run_time(tmpatch, saved):
    run = tmpatch("verify", "--json", "--stock", saved(ADD), "--dim", "M=1", "--keep-dynamic")
    assert (run.code, run.json["status"]) == (1, "crashed")
    assert (run.json["divergence"]["node"], run.json["divergence"]["rules"]) == ("add", [])


def test_verify_names_the_node_and_the_wrong_rule(tmpatch, deep_network, wrong_rule):
    run = tmpatch("verify", deep_network, "--load-rules", wrong_rule)
    assert run.code == 1
    assert "first node that diverges: n71 (Softsign)\n  rewritten by wrong_softsign" in run.out


def test_verify_reports_blockers_as_check_does(tmpatch, saved):
    run = tmpatch("verify", "--json", saved(ADD.replace("Neg", "acme.Frob"), {"acme": 1}))
    assert (run.code, run.json["status"], run.json["findings"][0]["nodes"]) == (1, "blocked", ["neg"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones((2, 3), "f")}, "no value for 'b'"),
        ({"a": np.ones((2, 4), "f")}, "must be float32[?, 3], not float32[2, 4]"),
        ({"z": np.ones(1)}, "no input named 'z'"),
    ],
)
def test_inputs_that_do_not_fit_are_named(tmpatch, saved, tmp_path, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    run = tmpatch("verify", saved(ADD), "--inputs", tmp_path / "in.npz")
    assert run.code == 2
    assert cause in run.err


def test_reduce_leaves_a_case_that_replays(tmpatch, deep_network, wrong_rule, tmp_path, monkeypatch):
    folder = tmp_path / "case"
    run = tmpatch("reduce", "--json", deep_network, "--load-rules", wrong_rule, "-o", folder)
    assert (run.code, run.json["nodes_before"], run.json["nodes"]) == (0, 120, ["n71"])
    onnx.checker.check_model(onnx.load(folder / "model.onnx"), full_check=True)
    assert "func.func" in (folder / "model.mlir").read_text()
    assert (folder / "test_data_set_0" / "output_0.pb").exists()
    assert f"onnx {onnx.__version__}" in (folder / "report.txt").read_text()
    monkeypatch.chdir(folder)
    assert "diverges: n71" in tmpatch(*shlex.split(run.json["command"])[1:]).out


def test_reduce_follows_a_failure_to_lower(tmpatch, saved, tmp_path):
    model = saved(ADD.replace("Abs", "Erf"), 12)
    run = tmpatch("reduce", "--json", "--stock", model, "-o", tmp_path / "case")
    assert (run.json["status"], run.json["stage"], run.json["nodes"]) == ("failed", "to-torch", ["abs"])


def test_reduce_writes_nothing_for_a_right_model_or_into_a_used_folder(tmpatch, saved, tmp_path):
    assert tmpatch("reduce", saved(ADD), "-o", tmp_path / "case").code == 1
    assert not (tmp_path / "case").exists()
    assert "already exists" in tmpatch("reduce", saved(ADD), "-o", tmp_path).err


@pytest.mark.parametrize("needed", [{0}, {3, 96}, {10, 11, 50}])
def test_minimise_finds_exactly_what_is_needed(needed):
    assert set(minimise(range(100), needed.issubset)) == needed
