import os
import time

import pytest

from e2e.harness import as_model
from tmpatch.backends.mlir import pipeline
from tmpatch.diagnose.check import check

SMALL = "g (float[N,3] x) => (float[N,3] y) { [act] y = Relu(x) }"
CHAIN = """g (float[2,3] x) => (float[2,3] y) {
    [first] a = Tanh(x)
    [second] b = Erf(a)
    [third] c = Atan(b)
    [fourth] y = Erf(c)
}"""


def summary(findings):
    return {(finding["op"], finding["kind"], *finding["nodes"]) for finding in findings}


def test_five_blockers_of_stock_come_in_one_run(tmpatch, saved):
    model = """g (float[4,4] x, float[3] v) => (float[4,4] y, uint32[3] k, float[?] u) {
        [fine] a = Relu(x)
        [soft1] b = Softmax(a)
        [soft2] c = Softmax(b)
        [erf] d = Erf(c)
        [frob] y = acme.Frob(d)
        [cast] k = Cast<to=12>(v)
        [unique] u = Unique<sorted=0>(v)
    }"""
    run = tmpatch("check", "--stock", "--json", saved(model, {"": 12, "acme": 3}))
    (result,) = run.json
    assert (run.code, result["ok"]) == (1, False)
    assert summary(result["findings"]) == {
        ("Softmax", "failure", "soft1", "soft2"),
        ("Erf", "failure", "erf"),
        ("Frob", "failure", "frob"),
        ("Cast", "failure", "cast"),
        ("Unique", "crash", "unique"),
    }
    frob = next(finding for finding in result["findings"] if finding["op"] == "Frob")
    assert (frob["domain"], frob["opset"], frob["input_types"]) == ("acme", 3, [["float32[4,4]"]])
    assert [use["op"] for use in result["ops"] if use["verdict"] == "stock"] == ["Relu"]


def test_refusals_and_failures_of_a_target_come_together(tmpatch, saved):
    model = """g (float[4,4] x) => (float[4,4] y, float[4,4] z, int64[2,?] n) {
        [frob] a = acme.Frob(x)
        [after] y = Relu(a)
        [knit] z = acme.Knit(x)
        [nonzero] n = NonZero(x)
    }"""
    (result,) = tmpatch("check", "--to", "tosa", "--json", saved(model, {"acme": 1})).json
    assert {node for finding in result["findings"] for node in finding["nodes"]} == {
        "frob",
        "knit",
        "nonzero",
    }


@pytest.fixture
def faulty_stock(monkeypatch):
    """Make stock misbehave on any function that holds all the given ONNX ops."""
    real = pipeline.run_passes

    def install(ops, misbehave):
        def run_passes(module, passes):
            if any(all(f'"onnx.{op}"' in str(f) for op in ops) for f in pipeline.functions(module)):
                misbehave()
            real(module, passes)

        monkeypatch.setattr(pipeline, "run_passes", run_passes)

    return install


def test_a_hang_is_a_finding(faulty_stock):
    faulty_stock(["Atan"], lambda: time.sleep(600))
    (finding,) = check(as_model(CHAIN), stock=True, timeout=2).findings
    assert (finding.kind, finding.nodes) == ("hang", ("third",))


def test_a_crash_that_needs_two_nodes_is_found_by_bisection(faulty_stock):
    faulty_stock(["Tanh", "Atan"], os.abort)
    (finding,) = check(as_model(CHAIN), stock=True).findings
    assert (finding.kind, finding.nodes) == ("crash", ("third",))


def test_several_models_give_the_worst_exit_code(tmpatch, saved, tmp_path):
    run = tmpatch("check", "--json", tmp_path / "missing.onnx", saved(SMALL))
    assert run.code == 2
    assert [result["ok"] for result in run.json] == [False, True]
    assert "missing.onnx" in run.err


def test_mlir_is_checked_by_line(tmpatch, tmp_path):
    path = tmp_path / "model"
    path.write_text("""func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
        attributes {torch.onnx_meta.opset_version = 17 : si64} {
      %y = torch.operator "onnx.Frob"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
      return %y : !torch.vtensor<[2],f32>
    }""")
    for flags in ([], ["--stock"]):
        (result,) = tmpatch("check", "--json", *flags, path).json
        assert [finding["nodes"] for finding in result["findings"]] == [[f"{path}:3:12"]]


def test_mlir_with_builtin_tensors_lowers(tmpatch, tmp_path):
    path = tmp_path / "casts.mlir"
    path.write_text("""func.func @f(%x: tensor<2xf32>) -> !torch.vtensor<[2],f32>
        attributes {torch.onnx_meta.opset_version = 17 : si64} {
      %t = torch_c.from_builtin_tensor %x : tensor<2xf32> -> !torch.vtensor<[2],f32>
      %y = torch.operator "onnx.Relu"(%t) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
      return %y : !torch.vtensor<[2],f32>
    }""")
    assert tmpatch("check", "--stock", path).code == 0


def test_a_name_stays_text(tmpatch, saved):
    model = as_model("g (float[2] x) => (float[2] y) { y = acme.Frob(x) }", {"acme": 1})
    name = model.graph.node[0].name = 'a"\\b\n\x1b[31mé/'
    assert "\x1b" not in tmpatch("check", "--stock", saved(model)).out
    assert tmpatch("check", "--stock", "--json", saved(model)).json[0]["findings"][0]["nodes"] == [name]


def test_a_rewritten_op_names_its_rule(tmpatch, saved, wrong_rule):
    run = tmpatch("check", "--load-rules", wrong_rule, saved(SMALL.replace("Relu", "Softsign")))
    assert run.code == 0
    assert ["Softsign", "21", "1", "rewritten", "wrong_softsign"] in map(str.split, run.out.splitlines())


@pytest.mark.parametrize(
    ("to", "text"),
    [("patched", "!torch.vtensor<[5,3]"), ("linalg", "linalg.generic"), ("stablehlo", "stablehlo.maximum")],
)
def test_lower_reaches_each_level(tmpatch, saved, to, text):
    run = tmpatch("lower", saved(SMALL), "--to", to, "--dim", "N=5")
    assert (run.code, run.err) == (0, "")
    assert text in run.out


def test_lower_writes_bytecode_by_extension(tmpatch, saved, tmp_path):
    assert tmpatch("lower", saved(SMALL), "-o", tmp_path / "out.mlirbc").code == 0
    assert (tmp_path / "out.mlirbc").read_bytes().startswith(b"ML\xefR")


def test_a_failed_lower_reports_and_keeps_the_old_file(tmpatch, saved, tmp_path):
    output = tmp_path / "out.mlir"
    output.write_text("old")
    run = tmpatch("lower", saved(SMALL.replace("Relu", "acme.Frob"), {"acme": 1}), "-o", output)
    assert (run.code, output.read_text(), len(list(tmp_path.iterdir()))) == (1, "old", 2)
    assert "acme.Frob (opset 1), 1 node" in run.err


def test_lower_refuses_its_input_and_a_full_disk(tmpatch, saved):
    model = saved(SMALL)
    for output, cause in ((model, "is the input"), ("/dev/full", "No space left")):
        run = tmpatch("lower", model, "--to", "patched", "-o", output)
        assert run.code == 2
        assert cause in run.err
