"""`verify`, the sweep and the check in `compile`, on gradients."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model
from e2e.nodes import floats
from e2e.slopes import slopes, with_gradient
from tmpatch import ops

ACCUMULATING = """g (float[3] w, float[3] "w_grad.accumulation.buffer") => (float loss, bool[1] done)
    <float loss_grad = {1}, int64[1] shape = {3}> {
    y = Tanh(w)
    loss = ReduceSum<keepdims = 0>(y)
    y_grad = Expand(loss_grad, shape)
    w_grad = com.microsoft.TanhGrad(y_grad, OPERAND)
    done = com.microsoft.InPlaceAccumulatorV2("w_grad.accumulation.buffer", w_grad)
}"""


@tmpatch.rule("Softsign", (1, 22))
def with_a_wrong_slope(x):
    return x / ops.detached(abs(x) + 1)


def test_a_step_is_right_with_its_optimizer_and_statistics(classifier):
    step = tmpatch.training_step(classifier, optimizer="adam", training_mode=True)
    result = tmpatch.verify(step.model, {"x": floats(4, 3), "target": np.int64([0, 1, 1, 0]), **step.state})
    assert (result.status, result.oracle, result.notes) == ("right", "differences", ())
    assert {"gradient/w", "loss", "new/w", "new/var"} <= {output.name for output in result.outputs}


@pytest.mark.parametrize("size", [3, 500], ids=["by element", "along directions"])
def test_a_wrong_gradient_is_named(size):
    model = with_gradient(f"g (float[{size}] x) => (float[] y) {{ y = Softsign(x) }}", ["x"])
    assert tmpatch.verify(model).ok
    result = tmpatch.verify(model, rules=[with_a_wrong_slope])
    assert result.status == "wrong" and result.detail.startswith("'d_x'")


@pytest.mark.parametrize(("operand", "status"), [("y", "right"), ("w", "wrong")])
def test_a_graph_of_onnxruntime_training_is_judged_by_its_loss(operand, status):
    result = tmpatch.verify(as_model(ACCUMULATING.replace("OPERAND", operand)))
    assert result.status == status
    assert "new/w_grad.accumulation.buffer" in [output.name for output in result.outputs]


def test_compile_checks_the_forward_pass_and_verify_the_rest(tmp_path):
    pytest.importorskip("iree.compiler")
    model = as_model(ACCUMULATING.replace("OPERAND", "y"))
    (unchecked,) = tmpatch.compile(model, tmp_path / "step.vmfb").unchecked
    assert unchecked.startswith("its gradients")
    assert tmpatch.verify(model, vmfb=tmp_path / "step.vmfb").ok


def test_a_small_output_in_float32_is_not_taken_for_float64():
    """LayerNormalization's statistics stay in float32, where a step that suits float64 would be lost."""
    x, zeros = floats(1, 40) / 10, np.zeros((1, 1), np.float32)
    ((found, doubt),) = slopes("LayerNormalization", [x * 0, zeros, zeros + 1], x, x[0] * 0 + 1)
    exact = (x.mean() - x) / x.size * (x.var() + 1e-5) ** -1.5
    assert (np.abs(found - exact) <= doubt + 1e-6).all()


def test_the_sweep_finds_a_wrong_gradient():
    result = tmpatch.sweep(["Softsign"], gradients=True, cases=4, seed=1, rules=[with_a_wrong_slope])
    assert result.total.tmpatch["wrong"] >= 1


def test_a_short_sweep_is_right():
    names = "Attention AveragePool ConvTranspose Gather LayerNormalization LogCumSumExp Resize RNN Scan"
    result = tmpatch.sweep(
        [*names.split(), "com.microsoft.BiasAdd"], gradients=True, static=True, cases=10, seed=1
    )
    assert [f"{c.status} {c.op} #{c.index} {c.summary}: {c.detail}" for c in result.failures] == []
    assert result.total.tmpatch["right"] >= 6
