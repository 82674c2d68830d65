"""A target decides what stays, what can be built and how; a vendor derives one."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, import_and_rewrite, make_case
from tmpatch import ops
from tmpatch.backends.mlir.pipeline import all_ops, find_ops
from tmpatch.driver.options import Options
from tmpatch.testing.trial import run_trial
from tmpatch_passes.targets.linalg import linalg

BLOCK = """g (float[1,2,4,8] q, float[1,2,4,8] k) => (float[1,2,4,8] y) {
    a = Attention(q, k, k) e = Erf(a) g = Gelu(e) y = Relu(g) }"""
ADD = "g (float[N] x) => (float[N] y) { t = Reciprocal(x) y = Add(t, x) }"


def onnx_ops(module):
    return [op.attributes["name"].value for op in find_ops(module, "torch.operator")]


def torch_ops(module):
    return {op.name for op in all_ops(module)}


def test_a_vendor_gets_its_native_attention_and_no_erf():
    vendor = linalg.derive("acme", illegal=["aten.erf"], native=["Attention"])
    module, report = import_and_rewrite(as_model(BLOCK, 23), target=vendor)
    assert not report.blockers
    # Stock would turn Erf and Gelu into what the vendor lacks.
    assert onnx_ops(module) == ["onnx.Attention", "onnx.Relu"]
    assert "torch.aten.erf" not in torch_ops(module)
    assert [node.op for node in report.kept] == ["Attention"]
    assert "aten.erf" in report.rewrites[0].reason
    assert "onnx.Erf" in onnx_ops(tmpatch.import_onnx(as_model(BLOCK, 23), target="linalg"))


@pytest.mark.parametrize(
    ("op", "illegal"),
    [
        ("Erf", "erf"),
        ("Tanh", "tanh"),
        ("Sigmoid", "sigmoid"),
        ("Tan", "tan"),
        ("Ceil", "ceil"),
        ("Softmax", "softmax.int"),
        ("Elu", "expm1"),
        ("Softplus", "log1p"),
        ("LpNormalization", "rsqrt"),
    ],
)
def test_a_substitute_computes_the_op_that_it_stands_for(op, illegal):
    target = linalg.derive("acme", illegal=f"aten.{illegal}")
    x = np.array([-30, -4, -0.6, -0.4, -1e-6, 0, 1e-9, 1e-3, 0.3, 0.5, 1.2, 9], np.float32)
    node = "RMSNormalization(x, x)" if illegal == "rsqrt" else f"{op}(x)"
    case = make_case(f"g (float[12] x) => (float[12] y) {{ y = {node} }}", {"x": x}, opset=23)
    module = tmpatch.import_onnx(case.model, target=target)
    assert not onnx_ops(module) and f"torch.aten.{illegal}" not in torch_ops(module)
    assert run_trial(case, Options(target=target)).status == "right"


def test_an_illegal_op_without_a_substitute_is_refused_at_its_node():
    with pytest.raises(tmpatch.RewriteError, match=r"wave.*Sin.*needs aten\.sin, which the target acme"):
        model = as_model("g (float[2] x) => (float[2] y) { [wave] y = Sin(x) }")
        tmpatch.import_onnx(model, target=linalg.derive("acme", illegal="aten.sin"))


def test_a_target_can_vouch_for_a_node_whose_rule_needs_an_illegal_op():
    target = linalg.derive("acme", illegal="aten.erf")
    target.converts_always("Gelu")
    model = as_model("g (float[2] x) => (float[2] y) { y = Gelu(x) }")
    assert onnx_ops(tmpatch.import_onnx(model, target=target)) == ["onnx.Gelu"]


def test_a_misspelt_illegal_op_and_an_unknown_target_are_named():
    with pytest.raises(tmpatch.TmpatchError, match=r"names aten\.erff"):
        tmpatch.import_onnx(as_model(ADD), target=linalg.derive("acme", illegal="aten.erff"))
    with pytest.raises(tmpatch.TmpatchError, match=r"unknown target 'gpu'.*stablehlo, tosa"):
        tmpatch.import_onnx(as_model(ADD), target="gpu")


def test_a_fault_rewrites_only_its_forms_and_only_for_its_target():
    target = linalg.derive("acme")

    @target.fails("LeakyRelu", "acme rounds a large slope")
    def large_slope(*, alpha):
        return alpha > 1

    model = as_model(
        "g (float[2] x) => (float[2] y) { [a] t = LeakyRelu(x) [b] y = LeakyRelu<alpha=2.0>(t) }"
    )
    rewrites = import_and_rewrite(model, target=target)[1].rewrites
    assert [(r.node.name, r.reason) for r in rewrites] == [("b", "acme rounds a large slope")]
    assert not import_and_rewrite(model, target=linalg)[1].rewrites


def test_a_spelling_is_inherited_and_can_decline():
    parent = linalg.derive("parent")

    @parent.spells("aten.sqrt")
    def by_rsqrt(x, *, shape, dtype):
        if dtype is ops.F64:
            raise tmpatch.NotApplicable
        return 1 / ops.rsqrt(x)

    model = as_model("g (float[2] x, double[2] z) => (float[2] a, double[2] b) { a = Sqrt(x) b = Sqrt(z) }")
    module = tmpatch.import_onnx(model, target=parent.derive("child"))
    assert onnx_ops(module) == ["onnx.Sqrt"]
    assert "torch.aten.rsqrt" in torch_ops(module)


def test_a_plug_in_target_is_found_by_name():
    module = tmpatch.import_onnx(
        as_model(ADD), rules=[linalg.derive("acme", native="Reciprocal")], target="acme"
    )
    assert "onnx.Reciprocal" in onnx_ops(module)


def test_the_checked_mark_holds_only_for_its_own_target():
    module = tmpatch.import_onnx(as_model(ADD), target=linalg.derive("acme"))
    assert 'torch.onnx_meta.checked = "acme"' in str(module)
    assert not tmpatch.apply(module, target=linalg.derive("acme")).rewrites
    assert list(tmpatch.apply(module).counts) == ["add"]


def test_only_iree_pays_for_its_workarounds():
    model = as_model("g (double[2] x) => (double[2] y) { y = Tanh(x) }")
    assert "torch.aten.tanh" in torch_ops(tmpatch.import_onnx(model, target="linalg", expand="all"))
    assert "torch.aten.tanh" not in torch_ops(tmpatch.import_onnx(model, target="iree", expand="all"))


def test_a_users_rule_that_reuses_a_built_in_formula_is_rewritten():
    from tmpatch_passes.standard.activations import elu

    swish = tmpatch.rule("Swish", 24)(lambda x, *, alpha: elu(x, alpha=alpha))
    model = as_model("g (float[2] x) => (float[2] y) { y = Swish(x) }", 24)
    assert not onnx_ops(tmpatch.import_onnx(model, rules=[swish]))


def test_a_users_rule_rewrites_unless_their_target_trusts_stock():
    @tmpatch.rule("Softsign", (1, 22))
    def mine(x):
        return x / (1 + abs(x))

    case = make_case("g (float[2] x) => (float[2] y) { y = Softsign(x) }", opset=13)
    trusting = linalg.derive("trusting")
    trusting.converts_always("Softsign")
    for target, counts in ((linalg, {"mine": 1}), (trusting, {})):
        outcome = run_trial(case, Options(rules=[mine], target=target))
        assert outcome.status == "right" and outcome.report.counts == counts


@pytest.mark.parametrize(
    ("misspell", "message"),
    [
        (
            lambda t: t.fails("LeakyRelue", "why")(bool),
            "names LeakyRelue, .*; did you mean LeakyRelu",
        ),
        (lambda t: t.converts_always("Rellu"), "names Rellu"),
        (lambda t: t.fault("Gellu", "why", domain="com.microsoft"), "names com.microsoft.Gellu"),
        (lambda t: t.spells("aten.sqrtt")(bool), "names aten.sqrtt"),
        (lambda t: t.spells("onnx.Reshap")(bool), "names Reshap"),
        (lambda t: t.derive("child", native="Atention"), "names Atention"),
    ],
)
def test_a_misspelt_op_in_a_target_is_an_error(misspell, message):
    target = linalg.derive("acme")
    derived = misspell(target)
    model = as_model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.import_onnx(model, target=derived if isinstance(derived, tmpatch.Target) else target)


def test_equality_of_tensors_compares_elements():
    @tmpatch.rule("Relu", 14)
    def sevens(x):
        assert x in [x * 2, x] and x not in [None, x + 1, x[:2]]
        return ops.where(x == 0, 7.0, x) + ops.where(x != ops.flip(x, 0), 100.0, 0.0)

    feeds, expected = {"x": np.float32([0, 2, 3])}, np.float32([107, 2, 103])
    case = make_case("g (float[3] x) => (float[3] y) { y = Relu(x) }", feeds, expected=expected)
    assert run_trial(case, Options(rules=[sevens])).status == "right"
