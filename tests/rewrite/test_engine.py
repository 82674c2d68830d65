"""What the engine promises of any rule: all or nothing, a fixed point, and the same IR every time."""

import onnx
import pytest
from torch_mlir.passmanager import PassManager

import tmpatch
from e2e.harness import as_model, import_and_rewrite
from tmpatch import ops
from tmpatch.backends.mlir.pipeline import find_ops, stock_import
from tmpatch.rewrite import registry
from tmpatch_passes.targets.linalg import linalg

RELU = "g (float[N,3] x) => (float[N,3] y) { [first] y = Relu(x) }"
MIXED = """g (float[N,3] x, float[M,3] z, bool c, float[3] p) => (float[?,3] y) {
    t, m, v = BatchNormalization<training_mode=1>(x, p, p, p, p)
    s = Add(t, x)
    y = If(c) <then_branch = a () => (float[?,3] r) { r = Add(s, z) },
               else_branch = b () => (float[?,3] r) { r = Reciprocal(s) }>
}"""


def imported(text, opset=None):
    return stock_import(as_model(text, opset))


def onnx_ops(module):
    return [op.attributes["name"].value for op in find_ops(module, "torch.operator")]


def opset_of(module):
    return module.body.operations[0].attributes["torch.onnx_meta.opset_version"].value


@pytest.mark.parametrize("load", [imported, lambda text, opset: tmpatch.import_onnx(as_model(text, opset))])
def test_a_second_run_changes_nothing(load):
    module = load(MIXED, 14)
    tmpatch.apply(module)
    once = str(module)
    assert not tmpatch.apply(module).rewrites
    assert str(module) == once


def test_the_same_input_gives_the_same_ir():
    model = as_model(MIXED, 14)
    before = model.SerializeToString()
    assert len({str(tmpatch.import_onnx(model)) for _ in range(3)}) == 1
    assert model.SerializeToString() == before


def test_the_report_names_rules_inside_branches_too():
    counts = tmpatch.apply(imported(MIXED, 14)).counts
    assert (counts["training_batch_norm"], counts["add"], counts["reciprocal"]) == (1, 1, 1)


def test_one_pass_rewrites_only_its_own_nodes():
    module = imported(MIXED, 14)
    assert list(tmpatch.apply(module, "--decompose-onnx-training-bn").counts) == ["training_batch_norm"]
    assert "onnx.Reciprocal" in onnx_ops(module)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (tmpatch.Unsupported, "unsupported"),
        (tmpatch.InvalidModel, "invalid"),
        (ZeroDivisionError, "rule-error"),
    ],
)
def test_a_rule_that_stops_halfway_leaves_the_ir_as_it_was(error, kind):
    @tmpatch.rule("Relu", 14)
    def halfway(x):
        ops.exp(x + 1).sum()
        raise error("not today")

    module = imported(RELU)
    before = str(module)
    with pytest.raises(tmpatch.RewriteError, match="not today") as caught:
        tmpatch.apply(module, rules=[halfway])
    assert str(module) == before
    assert [(b.kind, b.node.name, b.rule) for b in caught.value.report.blockers] == [
        (kind, "first", "halfway")
    ]


def test_a_rule_that_declines_passes_the_node_on():
    @tmpatch.rule("Relu", 14)
    def picky(x):
        ops.exp(x)
        raise tmpatch.NotApplicable("only for vectors")

    module = imported(RELU)
    before = str(module)
    report = tmpatch.apply(module, rules=[picky])
    assert str(module) == before
    assert [remark.message for remark in report.remarks] == ["only for vectors"]


def test_a_result_of_the_wrong_shape_is_caught():
    module = imported(RELU)
    with pytest.raises(tmpatch.RewriteError) as caught:
        tmpatch.apply(module, rules=[tmpatch.rule("Relu", 14)(lambda x: x.sum(0))])
    report = caught.value.report
    assert "but is declared as" in report.blockers[0].message
    assert onnx_ops(module) == ["onnx.Relu"]


def test_a_rule_that_builds_its_own_op_is_stopped():
    with pytest.raises(tmpatch.RewriteError, match="does a rule emit its own op"):
        tmpatch.apply(imported(RELU), rules=[tmpatch.rule("Relu", 14)(lambda x: ops.onnx("Relu", x))])


def test_a_rule_is_for_exact_versions_and_gets_the_schema_defaults():
    seen = []

    @tmpatch.rule("LeakyRelu", 16)
    def spy(x, *, alpha):
        seen.append(alpha)
        return x

    for opset in (15, 16, 21):
        tmpatch.apply(imported(RELU.replace("Relu", "LeakyRelu"), opset), rules=[spy])
    assert seen == pytest.approx([0.01, 0.01])


def test_new_ops_keep_the_location_of_their_node():
    module = tmpatch.import_onnx(as_model(RELU.replace("Relu", "Reciprocal")))
    assert ['"first"' in str(op.location) for op in find_ops(module, "torch.aten.div.Tensor")] == [True]


def test_the_pass_runs_in_a_users_pass_manager():
    module = imported(RELU.replace("Relu", "Log1p"), 29)
    with module.context:
        manager = PassManager()
        manager.add(tmpatch.make_pass())
        manager.add("func.func(convert-torch-onnx-to-torch)")
        manager.run(module.operation)
    assert onnx_ops(module) == []
    assert find_ops(module, "torch.aten.log1p")


def test_an_installed_pack_comes_before_the_built_in_one(tmp_path, monkeypatch):
    (tmp_path / "acme_rules.py").write_text(
        "import tmpatch\n\n@tmpatch.rule('Relu', 14)\ndef acme_relu(x):\n    return tmpatch.ops.maximum(x, 0)\n"
    )
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tmpatch.rules]\nacme = acme_rules\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    assert list(tmpatch.apply(imported(RELU)).counts) == ["acme_relu"]


def test_the_opset_rises_for_an_op_that_stock_skips():
    module = imported(RELU.replace("Relu", "Floor"), 11)
    assert not tmpatch.apply(module).rewrites
    assert opset_of(module) == 13


def test_an_op_whose_meaning_changes_is_not_read_at_the_raised_opset():
    module = imported(
        "g (float[2,3,4] x) => (float y) { t = Floor(x) y = ReduceSum<axes=[0,1,2], keepdims=0>(t) }", 11
    )
    tmpatch.apply(module)
    assert opset_of(module) == 13
    assert onnx_ops(module) == ["onnx.Floor"]


def test_a_model_newer_than_onnx_is_refused():
    model = as_model(RELU)
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    with pytest.raises(tmpatch.TmpatchError, match="newest opset"):
        tmpatch.import_onnx(model)


def test_an_unknown_pass_is_named():
    with pytest.raises(tmpatch.TmpatchError, match="there is no pass 'nope'"):
        tmpatch.apply(imported(RELU), "nope")


def test_every_version_of_every_op_has_a_rule():
    claimed = {(rule.domain, rule.op, version) for rule in registry.all_rules() for version in rule.versions}
    schemas = {(s.domain, s.name, s.since_version) for s in onnx.defs.get_all_schemas_with_history()}
    assert not schemas - claimed


def test_nodes_of_one_form_are_traced_once_unless_a_constant_that_the_rule_read_differs():
    traced = []

    @tmpatch.rule("Reshape", 21)
    def spy(x, shape, *, allowzero):
        traced.append(shape.ints())
        return x.reshape(shape.ints())

    mine = linalg.derive("mine")
    mine.converts_always("Reshape")
    module = tmpatch.import_onnx(
        as_model("""g (float[6] x) => (float[] a, float[] b, float[] c, float[] d)
            <int64[2] s = {2, 3}, int64[2] same = {2, 3}, int64[2] other = {3, 2}> {
            t = Relu(x) a = Reshape(t, s) b = Reshape(t, other) c = Reshape(t, same) d = Reshape(t, other) }"""),
        rules=[spy],
        target=mine,
    )
    assert traced == [[2, 3], [3, 2]]
    types = [str(op.result.type) for op in find_ops(module, "torch.operator")[-4:]]
    assert types == [f"!torch.vtensor<[{sizes}],f32>" for sizes in ("2,3", "3,2", "2,3", "3,2")]


def test_a_cached_verdict_does_not_cover_other_dims_or_a_repeated_operand():
    mine = linalg.derive("mine")
    mine.converts("Add")(lambda a, b: a.shape == b.shape and a is not b)
    model = as_model("""g (float[N] x, float[N] y, float[M] z) => (float[] a, float[] b, float[] c) {
        a = Add(x, y) [stretches] b = Add(x, z) [repeats] c = Add(x, x) }""")
    _, report = import_and_rewrite(model, target=mine)
    assert [rewrite.node.name for rewrite in report.rewrites] == ["stretches", "repeats"]


def test_every_public_name_loads():
    assert all(getattr(tmpatch, name) is not None for name in tmpatch.__all__)
    assert not hasattr(tmpatch, "nope")
