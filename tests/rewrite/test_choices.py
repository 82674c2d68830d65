"""`keep` and `expand`: each is honoured, or says why not."""

import pytest

import tmpatch
from e2e.harness import as_model, import_and_rewrite
from tmpatch.backends.mlir.pipeline import find_ops, stock_import
from tmpatch_passes.targets.linalg import linalg

CHAIN = """g (float[N,3] x) => (float[] y) {
    [first] a = Reciprocal(x) [second] b = Reciprocal(a) [contrib] c = com.microsoft.Gelu(b) [last] y = Relu(c) }"""
LOOP = """g (float[3] x, int64 n) => (float[3] y) <bool c = {1}> {
    y = Loop(n, c, x) <body = b (int64 i, bool go, float[3] s) => (bool more, float[3] t)
        { more = Identity(go) [inner] t = Reciprocal(s) }> }"""
CUSTOM = '<ir_version: 10, opset_import: ["" : 21, "acme" : 1]> g (float[2] x) => (float[] y) %s'


def onnx_ops(module):
    return [op.attributes["name"].value.removeprefix("onnx.") for op in find_ops(module, "torch.operator")]


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("Reciprocal", ["first", "second"]),
        ("ai.onnx.Reciprocal", ["first", "second"]),
        ("second", ["second"]),
        ("Gelu", ["contrib"]),
        ("com.microsoft.Gelu", ["contrib"]),
        (["com.microsoft::Gelu", "last"], ["contrib", "last"]),
    ],
)
def test_nodes_are_kept_by_op_domain_or_name_and_get_their_types(keep, kept):
    module, report = import_and_rewrite(as_model(CHAIN), keep=keep)
    assert [node.name for node in report.kept] == kept and not report.blockers
    marked = [op for op in find_ops(module, "torch.operator") if "torch.onnx_meta.kept" in op.attributes]
    assert [str(op.result.type) for op in marked] == ["!torch.vtensor<[?,3],f32>"] * len(kept)


def test_a_kept_node_stays_kept_in_a_second_run():
    module = tmpatch.import_onnx(as_model(CHAIN), keep="first")
    assert [node.name for node in tmpatch.apply(module).kept] == ["first"]
    assert list(tmpatch.apply(module, expand="Reciprocal").counts) == ["reciprocal"]


def test_a_node_is_kept_inside_a_loop_that_is_rewritten():
    module, report = import_and_rewrite(as_model(LOOP), keep="inner")
    assert [node.name for node in report.kept] == ["inner"]
    assert "Reciprocal" in onnx_ops(module) and "Loop" not in onnx_ops(module)
    module.operation.verify()


def test_the_opset_does_not_rise_under_a_kept_node():
    model = as_model("g (float[2,3,4] x) => (float[2,3,4] y) { t = Floor(x) y = Softmax(t) }", 11)
    module = tmpatch.import_onnx(model, keep="Softmax")
    assert "opset_version = 11" in str(module) and onnx_ops(module) == ["Softmax"]


def test_an_unknown_op_is_kept_only_with_declared_types():
    module = tmpatch.import_onnx(
        as_model(CUSTOM % "<float[5] t> { t = acme.Foo(x) y = Reciprocal(t) }"), keep="Foo"
    )
    assert onnx_ops(module) == ["acme.Foo"] and "-> !torch.vtensor<[5],f32>" in str(module).splitlines()[1]
    with pytest.raises(tmpatch.RewriteError, match="cannot be kept unless the model declares"):
        tmpatch.import_onnx(as_model(CUSTOM % "{ t = acme.Foo(x) y = Reciprocal(t) }"), keep="Foo")


def test_a_sequence_op_cannot_be_kept():
    model = as_model("g (float[2] x) => (int64 y) { s = SequenceConstruct(x) y = SequenceLength(s) }")
    with pytest.raises(tmpatch.RewriteError, match=r"SequenceLength.*cannot be kept"):
        tmpatch.import_onnx(model, keep="SequenceLength")


def test_expand_rewrites_a_trusted_op_also_where_a_rule_builds_it():
    assert onnx_ops(tmpatch.import_onnx(as_model(CHAIN))) == ["Gelu", "Relu"]
    assert onnx_ops(tmpatch.import_onnx(as_model(CHAIN), expand="last")) == ["Gelu"]
    assert onnx_ops(tmpatch.import_onnx(as_model(CHAIN), expand="Gelu")) == ["Relu"]
    assert onnx_ops(tmpatch.import_onnx(as_model(CHAIN), expand="ai.onnx.Gelu")) == ["Relu"]
    with pytest.raises(tmpatch.TmpatchError, match="nothing to expand"):
        tmpatch.import_onnx(as_model(CHAIN), expand="Conv")


@pytest.mark.parametrize("text", [CHAIN, LOOP])
def test_expand_all_leaves_no_onnx_op(text):
    assert onnx_ops(tmpatch.import_onnx(as_model(text), expand="all")) == []


def test_the_more_particular_choice_wins():
    assert onnx_ops(tmpatch.import_onnx(as_model(CHAIN), expand="all", keep="last")) == ["Relu"]
    report = import_and_rewrite(as_model(CHAIN), keep="Reciprocal", expand="first")[1]
    assert [node.name for node in report.kept] == ["second"]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"keep": "relu"}, "nothing to keep: no op or node is called 'relu'; did you mean 'Relu'"),
        ({"expand": "Convolution"}, "nothing to expand"),
        ({"keep": "Relu", "expand": "Relu"}, "cannot be both kept and expanded"),
    ],
)
def test_a_choice_that_matches_nothing_changes_nothing(choices, message):
    module = stock_import(as_model("g (float[2] x) => (float[2] y) { t = Reciprocal(x) y = Relu(t) }"))
    before = str(module)
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.apply(module, **choices)
    assert str(module) == before


def test_an_op_whose_pass_is_not_running_cannot_be_expanded():
    module = stock_import(as_model("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    with pytest.raises(tmpatch.RewriteError, match="--decompose-onnx-activations is not running"):
        tmpatch.apply(module, "decompose-onnx-training-bn", expand="Relu")


FUNCTION = """<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>
g (float[N,2] x) => (float[] y) { a = acme.Leaky<slope = 0.5>(x) [outer] b = acme.Leaky(a) y = Neg(b) }
<domain: "acme", opset_import: ["" : 21]>
Leaky <slope: float = 0.25> (x) => (y) { l = LeakyRelu<alpha: float = @slope>(x) y = Transpose(l) }"""


@pytest.mark.parametrize(
    "choice",
    [{"keep": "acme.Leaky"}, {"keep": "Leaky"}, {"target": linalg.derive("acme", native="acme.Leaky")}],
)
def test_a_local_function_is_kept_with_its_attributes_and_types(choice):
    module = tmpatch.import_onnx(as_model(FUNCTION), **choice)
    first, second = find_ops(module, "torch.operator")[:2]
    assert [op.attributes["torch.onnx.slope"].value for op in (first, second)] == [0.5, 0.25]
    assert [str(op.result.type) for op in (first, second)] == [
        f"!torch.vtensor<[{s}],f32>" for s in ("2,?", "?,2")
    ]
    assert not len(first.regions) and "torch.onnx_meta.kept" in first.attributes


def test_one_call_of_a_local_function_is_kept_and_the_other_inlined():
    module, report = import_and_rewrite(as_model(FUNCTION), keep="outer", target="linalg")
    assert onnx_ops(module) == ["LeakyRelu", "Transpose", "acme.Leaky", "Neg"]
    assert [node.name for node in report.kept] == ["outer"]


def test_a_native_op_that_a_rule_builds_stays_at_its_own_opset():
    @tmpatch.rule("Foo", 1, domain="acme")
    def foo(x):
        return tmpatch.ops.onnx("Swish", x, opset=24, alpha=2.0)

    target = linalg.derive("acme", native="Swish")
    module, report = import_and_rewrite(as_model(CUSTOM % "{ y = acme.Foo(x) }"), rules=[foo], target=target)
    (op,) = find_ops(module, "torch.operator")
    assert op.attributes["torch.onnx_meta.opset_version"].value == 24
    assert onnx_ops(module) == [node.op for node in report.kept] == ["Swish"]
    once = str(module)
    tmpatch.apply(module, target=target)
    assert str(module) == once
