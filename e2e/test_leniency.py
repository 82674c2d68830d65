"""What onnxruntime runs though the specification forbids it: a warning and its numbers, or with `strict` an error."""

import json
import re

import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused, make_case
from tmpatch.cli.main import main

NORM = "g (float[2,4] x, float[4] s) => (float[2,4] y) {{ y = {}(x, s) }}"
IMAGES = "g (float[2,3,2,2] x) => (float[2,3,2,2] y) {{ y = {}(x) }}"
QGEMM = """g (uint8[2,2] a) => ({}[2,1] y) <float s = {{0.5}}, uint8 z = {{3}}, uint8[2,1] w = {{9, 7}}>
    {{ y = com.microsoft.QGemm(a, s, z, w, s, z, "", {}) }}"""
FUNCTION = """g (float[2,2,2] x) => (float[2,2,2] y) {{ y = local.F(x) }}
    <domain: "local", opset_import: ["" : {}]> F (a) => (b) {{ {} }}"""
ADD = "g (float[2] x) => (float[2] y) {} {{ {} y = Add(x, w) }}"
LAPSES = [
    ("no attribute 'foo'", NORM.format("LayerNormalization<foo=1>"), 17),
    ("no attribute 'epsion'", NORM.format("LayerNormalization<epsion=9.0>"), 11),
    ("no attribute 'foo'", NORM.format("SimplifiedLayerNormalization<foo=1>"), 17),
    ("no attribute '__note'", IMAGES.format("Relu<__note=1>"), 17),
    ("no attribute 'foo'", ADD.format("", "w = Constant<value=float{2}, foo=1>()"), 17),
    ("stash_type=0", NORM.format("LayerNormalization<stash_type=0>"), 17),
    ("stash_type=0", NORM.format("SimplifiedLayerNormalization<stash_type=0>"), 17),
    ("only after opset 7", IMAGES.format("ThresholdedRelu<alpha=0.5>"), 7),
    ("only after opset 8", IMAGES.format("MeanVarianceNormalization"), 8),
    (
        "only after opset 8",
        IMAGES.format("MeanVarianceNormalization<across_channels=1, normalize_variance=0>"),
        8,
    ),
    ("only after opset 12", NORM.format("LayerNormalization").replace("float[2,4] x", "float16[2,4] x"), 12),
    ("only one of", QGEMM.format("float", "s"), 17),
    ("only one of", QGEMM.format("uint8", '"", z'), 17),
    (
        "read at 20",
        FUNCTION.format(18, "k = Constant<value_float=2.0>() b = Mul(a, k)"),
        {"": 20, "local": 1},
    ),
    ("read at 17", FUNCTION.format(11, "b = Softmax(a)"), {"": 17, "local": 1}),
    (r"declaration as \[6\]", "g (float[2,3] x) => (float[6] y) { y = Relu(x) }", 17),
    ("another type or shape", ADD.format("<double[3] w>", "w = Constant<value=float{2}>()"), 17),
    ("defined twice", ADD.format("<float w = {5}>", "w = Constant<value=float{2}>()"), 17),
    ("defined twice", ADD.format("", "w = Constant<value=float{5}>() w = Constant<value=float{2}>()"), 17),
    (
        "'ORTM'",
        '<ir_version: 8, producer_name: "ORTModule", opset_import: ["" : 17]>' + IMAGES.format("Relu"),
        17,
    ),
]


@pytest.mark.parametrize(("words", "text", "opset"), LAPSES, ids=[words for words, *_ in LAPSES])
def test_a_warning_or_an_error(words, text, opset):
    data = as_model(text, opset).SerializeToString()
    with pytest.warns(tmpatch.ModelWarning) as caught:
        tmpatch.import_onnx(data)
    assert any(re.search(words, str(each.message)) for each in caught)
    with pytest.raises(tmpatch.TmpatchError, match=f"{words}.*--strict"):
        tmpatch.import_onnx(data, strict=True)


def test_the_numbers_are_onnxruntimes():
    assert_all_match(make_case(text, opset=opset, oracle="onnxruntime") for _, text, opset in LAPSES)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (IMAGES.format("Relu<alpha=0.5>"), "no attribute 'alpha'"),
        (NORM.format("com.microsoft.BiasGelu<approximate=1>"), "attribute 'approximate'"),
        (ADD.format("", "w = Constant<foo=7.0, value=float{2}>()"), "one value attribute"),
        ("g (float[2] x) => (double[2] y) { y = Relu(x) }", "declared as float64"),
    ],
)
def test_what_could_change_the_meaning_is_refused(text, words):
    assert_refused(text, words)


def test_the_commands(tmp_path, capsys):
    path = str(tmp_path / "model.onnx")
    onnx.save(as_model(*LAPSES[-2][1:]), path)
    assert main(["verify", path]) == 0
    assert "warning: Constant: 'w' is defined twice" in capsys.readouterr().err
    assert main(["check", path, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)[0]["warnings"]) == 1
    assert main(["check", path, "--strict"]) == main(["verify", path, "--strict"]) == 1


def test_a_model_saved_for_one_machine():
    text = IMAGES.format("com.microsoft.nchwc.ReorderInput")
    assert_refused(text, "ORT_ENABLE_EXTENDED", opset={"com.microsoft.nchwc": 1})


@pytest.mark.parametrize(
    ("nodes", "rank"),
    [
        ("a = Mul(x, half) b = Relu(a) y = Conv(b, w)", 3),
        ("y = MaxPool<kernel_shape=[2, 2]>(x)", 4),
        ("y = Transpose<perm=[1, 0]>(x)", 2),
        ("y = Concat<axis=0>(w, x)", 3),
        ('y = Einsum<equation="ij,jkl->il">(x, w)', 2),
        ("y = Tile(x, twice)", 2),
    ],
)
def test_the_nodes_settle_a_rank(nodes, rank):
    weights = "<float half = {0.5}, float[1,1,1] w = {2}, int64[2] twice = {2, 2}>"
    module = tmpatch.import_onnx(as_model(f"g (float[] x) => (float[] y) {weights} {{ {nodes} }}"))
    assert f"%arg0: !torch.vtensor<[{','.join('?' * rank)}],f32>" in str(module)


def test_a_rank_that_nothing_settles():
    model = as_model("g (float[] x, float[3] b) => (float[] y) { y = Add(x, b) }")
    assert_refused(model, r"--input-shape 'x=\?,\?'")
    assert tmpatch.verify(model, {"x": np.ones((2, 1, 3), np.float32), "b": np.ones(3, np.float32)}).ok


def test_an_input_that_is_wrongly_declared_a_scalar():
    result = tmpatch.verify(
        as_model("g (float x) => (float[] y) { y = Neg(x) }"), {"x": np.ones(3, np.float32)}
    )
    assert result.ok and "declared as a scalar" in result.warnings[0]
