"""What `lower` writes for the tools that read StableHLO and TOSA."""

import re

import pytest

import tmpatch
from e2e.harness import as_model
from e2e.quantizing import with_weights
from tmpatch.backends.stablehlo import backend as stablehlo_backend

both = pytest.mark.parametrize("to", ["tosa", "stablehlo"])

NORMALISED = """g (float[n,64] features) => (y) <float six = {6}>
    { p = MatMul(features, w_64x64) l = LayerNormalization(p, s_64)
      r = PRelu(l, six) t = Trilu(r) y = Clip(t, "", six) }"""
KEPT = """g (float[2] x) => (float[2] y) <float high = {1}>
    { e = Elu<alpha=0.5>(x) c = Clip(e, "", high) y = Neg(c) }"""


def lowered(model, folder, **options):
    result = tmpatch.lower(model, folder / "out.mlir", **options)
    assert result.ok, result.findings
    return (folder / "out.mlir").read_bytes().decode(errors="replace")


@pytest.mark.parametrize(("to", "dims"), [("tosa", {"n": 2}), ("stablehlo", {})])
def test_only_the_dialects_own_ops_are_written(to, dims, tmp_path):
    text = lowered(with_weights(NORMALISED), tmp_path, to=to, dims=dims)
    assert set(re.findall(r'= "?(\w+)\.[a-z]', text)) == {to}
    assert "main" in text and not re.search("dense_resource|f64|features", text)
    assert ('"func.func"' in text) == (to == "tosa")


def test_an_op_of_another_dialect_is_a_violation(monkeypatch, tmp_path):
    monkeypatch.setattr(stablehlo_backend, "compute_sizes_in_stablehlo", lambda module: None)
    model = as_model("g (float[a] x, float[b] z) => (y) { y = Add(x, z) }")
    for result in (
        tmpatch.check(model, to="stablehlo"),
        tmpatch.lower(model, tmp_path / "o", to="stablehlo"),
    ):
        assert not result.ok and "no op of stablehlo" in result.findings[0].cause
    assert not list(tmp_path.iterdir())


@both
def test_the_entry_is_named_and_names_are_kept(to, tmp_path):
    model = as_model("g (float[2] features) => (y) { [grow] y = Exp(features) }")
    text = lowered(model, tmp_path, to=to, entry="forward", locations=True)
    assert "forward" in text and 'loc("features")' in text and '"grow"' in text


def test_a_portable_artifact_has_its_version(tmp_path):
    model = as_model(KEPT)
    assert "StableHLO_v1.8.0" in lowered(model, tmp_path, to="stablehlo", portable="1.8.0")
    with pytest.raises(tmpatch.TmpatchError, match="versions go from"):
        lowered(model, tmp_path, to="stablehlo", portable="99.0.0")
    with pytest.raises(tmpatch.TmpatchError, match="no portable artifacts"):
        lowered(model, tmp_path, to="tosa", portable=True)


@pytest.mark.parametrize(
    ("to", "parts"),
    [
        ("tosa", ['"tosa.custom"', 'operator_name = "Elu"', r"{\22alpha\22: 0.5}", r"absent_inputs\22: [1]"]),
        ("stablehlo", ["custom_call @ai.onnx.Elu", "alpha = 5.0", "absent_inputs = array<i64: 1>"]),
    ],
)
def test_a_kept_node_is_a_custom_call(to, parts, tmp_path):
    text = lowered(as_model(KEPT), tmp_path, to=to, keep="Elu,Clip")
    assert [part for part in parts if part not in text] == []


def test_the_first_specification_needs_no_list_of_extensions():
    assert tmpatch.check(as_model(KEPT), to="tosa:specification=1.0").ok


def test_an_input_that_nothing_reads_is_validated_too():
    (finding,) = tmpatch.check(as_model("g (double[2] x) => (y) { y = Size(x) }"), to="tosa").findings
    assert finding.kind == "violation" and "float64" in finding.cause


def test_an_output_of_seven_axes_is_refused_at_its_node():
    model = as_model("g (float[2,1,2,1,2,1] x) => (y) <int64[1] a = {0}> { [widen] y = Unsqueeze(x, a) }")
    (finding,) = tmpatch.check(model, to="tosa").findings
    assert finding.nodes == ("widen",) and "7 axes" in finding.cause


def test_an_empty_input_that_is_handed_on_is_named():
    findings = tmpatch.check(as_model("g (float[0,2] x) => (y) { y = Trilu(x) }"), to="tosa").findings
    assert findings[0].cause.startswith("output 0 is empty")
