import json
import subprocess

import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model
from tmpatch.backends.iree.backend import caller
from tmpatch.backends.iree.compiler import compile_to_bytes, compile_to_file
from tmpatch.backends.iree.flags import SYSTEM_LINKER
from tmpatch.backends.iree.runtime import Program
from tmpatch.cli.opt import main as opt
from tmpatch.private_apis import iree_runtime_tool

pytest.importorskip("iree.compiler")

NEGATE = "g (float[2] x) => (float[2] y) { [negate] y = Neg(x) }"
X = np.linspace(-1, 1, 160, dtype="f").reshape(4, 40)


def test_the_file_runs_with_nothing_of_ours(command, tmp_path):
    onnx.save(as_model(NEGATE), tmp_path / "m.onnx")
    output, flag = tmp_path / "m.vmfb", "--iree-llvmcpu-enable-ukernels=none"
    code, out, _ = command("compile", tmp_path / "m.onnx", flag, "-o", output, "--cpu", "generic", "--json")
    flags = json.loads(out)["flags"]
    assert code == 0 and [each for each in flags if "ukernels" in each] == [flag]
    assert "--iree-llvmcpu-target-cpu=generic" in flags and SYSTEM_LINKER[0] not in flags
    run = [
        iree_runtime_tool("iree-run-module"),
        f"--module={output}",
        "--function=main",
        "--input=2xf32=1 -2",
    ]
    assert "2xf32=-1 2" in subprocess.run(run, capture_output=True, text=True).stdout


def test_flags_that_do_not_compile_fall_back(tmp_path):
    attempts = [["--iree-input-type=none"], []]
    used = compile_to_file(tmpatch.import_onnx(as_model(NEGATE)), tmp_path / "m.vmfb", attempts=attempts)
    assert attempts[0][0] not in used and (tmp_path / "m.vmfb").stat().st_size


@pytest.mark.parametrize("options", [{"flags": "--iree-no-such-flag"}, {"cpu": "no-such-cpu"}])
def test_a_bad_flag_is_named(options, tmp_path):
    with pytest.raises(tmpatch.TmpatchError, match="no-such"):
        tmpatch.compile(as_model(NEGATE), tmp_path / "m.vmfb", **options)
    assert not list(tmp_path.iterdir())


def test_a_failure_names_the_node_and_keeps_the_old_file(tmp_path):
    (tmp_path / "m.vmfb").write_text("old")
    with pytest.raises(tmpatch.CompileError, match="Neg node 'negate'"):
        tmpatch.compile(as_model(NEGATE), tmp_path / "m.vmfb", keep="Neg", externalize_params=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_several_functions_in_one_module():
    module = tmpatch.import_onnx(as_model(NEGATE))
    other = tmpatch.import_onnx(
        as_model("h (float[2] x) => (float[2] y) { y = Abs(x) }"), context=module.context
    )
    module.body.append(other.body.operations[0])
    program, x = Program(compile_to_bytes(module)), np.array([1, -2], "f")
    assert [caller(program, each)([x])[0].tolist() for each in module.body.operations] == [[-1, 2], [1, 2]]


def test_external_weights_travel_with_the_file(command, dense, tmp_path):
    (model, function), built = dense, tmp_path / "built"
    built.mkdir()
    (tmp_path / "data").mkdir()
    (tmp_path / "weights.bin").rename(tmp_path / "data/weights.bin")
    flags = ["--externalize-params", "--params-scope=own", "--num-elements-threshold=30"]
    assert command("compile", model, "-o", built / "m.vmfb", "--data-dir", tmp_path / "data", *flags)[0] == 0
    moved = built.rename(tmp_path / "moved")
    np.testing.assert_allclose(
        tmpatch.Session(moved / "m.vmfb").run(None, {"x": X})[0], function(X), atol=1e-5
    )
    archive = (moved / "m_params.irpa").rename(tmp_path / "elsewhere.irpa")
    with pytest.raises(tmpatch.TmpatchError, match=r"weights are missing.*m_params\.irpa"):
        tmpatch.Session(moved / "m.vmfb")
    assert tmpatch.Session(moved / "m.vmfb", params=archive).run(None, {"x": X})[0].shape == (4, 30)


@pytest.mark.parametrize("to", ["iree", "torch", "linalg"])
def test_lower_moves_the_weights_over_the_threshold(dense, tmp_path, to):
    import iree.runtime

    assert tmpatch.lower(dense[0], tmp_path / "m.mlir", to=to, externalize_params=True).ok
    index = iree.runtime.ParameterIndex()
    index.load(str(tmp_path / "m_params.irpa"))
    [(key, entry)] = index.items()
    assert bytes(entry.file_view) == (tmp_path / "weights.bin").read_bytes()
    text = (tmp_path / "m.mlir").read_text()
    assert f'#stream.parameter.named<"model"::"{key}">' in text and "dense_resource" not in text


def test_ir_with_external_weights_passes_through(dense, tmp_path):
    (model, function), first, ours = dense, tmp_path / "first.mlir", tmp_path / "ours.mlirbc"
    assert tmpatch.lower(model, first, to="iree", externalize_params=True).ok
    assert opt([str(first), "--tmpatch=expand=all", "--emit-bytecode", "-o", str(ours)]) == 0
    program = Program(tmpatch.compile(ours, tmp_path / "m.vmfb").output)
    program.add_archive("model", tmp_path / "first_params.irpa")
    np.testing.assert_allclose(program.call("main", [X], [X.dtype])[0], function(X), atol=1e-5)


@pytest.mark.parametrize("victim", ["dense.onnx", "weights.bin", "rules.py"])
@pytest.mark.parametrize("how", ["lower", "compile", "archive", "opt"])
def test_nothing_that_was_read_is_written_over(command, dense, tmp_path, victim, how, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule = "from tmpatch import rule\n\n@rule('Softsign', (1, 22))\ndef own(x):\n    return x\n"
    (tmp_path / "rules.py").write_text(rule)
    link = tmp_path / ("out_params.irpa" if how == "archive" else "out")
    link.symlink_to(victim)
    before, words = link.read_bytes(), ["dense.onnx", "--load-rules", "rules.py", "-o", "out"]
    if how == "opt":
        assert opt(words) == 1
    else:
        name = ["lower", "--externalize-params"] if how == "archive" else [how]
        code, _, err = command(*name, *words)
        assert code == 2 and f"the output {link.name} is " in err
    assert link.read_bytes() == before


def test_bench_blames_the_product(command, dense):
    code, out, _ = command("bench", dense[0], "--seconds", 0.05, "--json")
    result = json.loads(out)
    assert code == 0 and result["pairs"] >= 5 and result["ratio"] > 0, result
    assert ("product", "MatMul") in [(each["node"], each["op"]) for each in result["nodes"]]
    assert sum(each["share"] for each in result["nodes"]) == pytest.approx(1)


def test_bench_times_a_compiled_file_and_names_the_nodes_of_each_kernel(command, tmp_path):
    model = as_model("""g (float[N,256] x, float[256,256] w, float[256,4] v) => (y) {
        [wide] a = MatMul(x, w) [relu] b = Relu(a) [narrow] y = MatMul(b, v) }""")
    onnx.save(model, source := tmp_path / "model.onnx")
    built = tmpatch.compile(source, tmp_path / "model.vmfb", verify=False)
    code, out, _ = command(
        "bench", source, "--vmfb", built.output, "--dim", "N=64", "--seconds", 0.05, "--json"
    )
    result = json.loads(out)
    assert code == 0 and result["input_shapes"]["x"] == [64, 256], result
    assert sorted(each["nodes"] for each in result["kernels"]) == [["narrow"], ["wide", "relu"]]
