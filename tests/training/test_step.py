"""`training_step` and `write_weights`, and their commands."""

import json

import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case
from e2e.nodes import floats
from e2e.values import f32, i64
from tmpatch.cli.main import main
from tmpatch.testing.oracles import onnxruntime_outputs

LINE = "g (float[N,2] x) => (float[N,2] y) <float[2] weight = {1, -2}> { y = Mul(x, weight) }"
X, W = f32([1, 2], [3, -1]), f32(1, -2)


def stepped(step, batch, loss, new, /, **state):
    """A case in which the state that `new` does not name stays as it is."""
    state = step.state | {f"optimizer/{name}": value for name, value in state.items()}
    expected = [np.asarray(new.get(name, old), old.dtype) for name, old in state.items()]
    return make_case(step.model, batch | state, expected=[np.float32(loss), *expected])


def test_each_loss():
    y, target = X * W, f32([0, 1], [1, 0])
    chances, sigmoid = np.exp(y) / np.exp(y).sum(1, keepdims=True), 1 / (1 + np.exp(-y))
    answers = {
        "cross-entropy": (-(np.log(chances) * target).sum() / 2, (chances - target) / 2),
        "binary-cross-entropy": (-np.log(np.abs(1 - target - sigmoid)).mean(), (sigmoid - target) / 4),
        "mse": (((y - target) ** 2).mean(), (y - target) / 2),
        "l1": (np.abs(y - target).mean(), np.sign(y - target) / 4),
        "model": (y.mean(), 0.25),
    }
    cases = []
    for loss, (value, slope) in answers.items():
        step = tmpatch.training_step(as_model(LINE), loss=loss, learning_rate=0.5)
        batch = dict(zip(step.batch, [X, i64(1, 0) if loss == "cross-entropy" else target]))
        cases.append(stepped(step, batch, value, {"weight": W - (X * slope).sum(0) / 2, "optimizer/step": 1}))
    assert_all_match(cases)


def test_each_optimizer_as_pytorch_defines_it():
    g, old = X.sum(0) / 4, f32(0.5, 0.25)

    def second_step(weight, kept, **settings):
        step = tmpatch.training_step(as_model(LINE), loss="model", learning_rate=0.5, **settings)
        new = {"weight": weight, "optimizer/step": 2} | {f"optimizer/weight/{k}": v for k, v in kept.items()}
        slots = {f"weight/{name}": old for name in kept}
        return stepped(step, {"x": X}, (X * W).mean(), new, step=np.array(1), **slots)

    def adam(w, g, optimizer):
        m, v = old * 0.9 + g * 0.1, old * 0.999 + g * g * 0.001
        w = w - 0.5 * m / (1 - 0.9**2) / (np.sqrt(v / (1 - 0.999**2)) + 1e-8)
        return second_step(w, {"first_moment": m, "second_moment": v}, optimizer=optimizer, weight_decay=0.5)

    velocity = old / 2 + g
    assert_all_match(
        [
            second_step(W - (g + W / 4) / 2, {}, weight_decay=0.25),
            second_step(W - g / np.linalg.norm(g) / 8, {}, max_norm=0.25),
            second_step(W - velocity / 2, {"velocity": velocity}, momentum=0.5),
            second_step(W - (g + velocity / 2) / 2, {"velocity": velocity}, momentum=0.5, nesterov=True),
            adam(W, g + W / 2, "adam"),
            adam(W * 0.75, g, "adamw"),
        ]
    )


def test_training_mode_updates_the_running_statistics(classifier):
    step = tmpatch.training_step(classifier, training_mode=True, train="bias", learning_rate=0)
    assert (step.weights, step.batch) == (["bias"], ["x", "target"])
    x, labels = floats(4, 3), i64(0, 1, 1, 0)
    product = x @ floats(3, 2)
    scores = (product - product.mean(0)) / np.sqrt(product.var(0) + 1e-5) * (floats(2) + 2) + step.state[
        "bias"
    ]
    loss = (np.log(np.exp(scores).sum(1)) - scores[range(4), labels]).mean()
    new = {"mean": 0.75 + product.mean(0) / 4, "var": 1.5 + product.var(0) / 4, "optimizer/step": 1}
    assert_all_match([stepped(step, {"x": x, "target": labels}, loss, new)])
    onnx.checker.check_model(step.model, full_check=True)
    assert "mean" not in tmpatch.training_step(classifier).state


def test_dropout_turns_on_only_in_training_mode():
    model = as_model(LINE.replace("y = Mul(x, weight)", "p = Mul(x, weight) y = Dropout(p)"), 11)

    def mode(**options):
        graph = tmpatch.training_step(model, **options).model.graph
        constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        (node,) = [node for node in graph.node if node.op_type == "Dropout"]
        return [bool(constants[name]) for name in node.input[2:]]

    assert (mode(), mode(training_mode=True)) == ([], [True])


def test_a_pinned_dim_is_pinned_in_the_target_too(classifier):
    x, target, *_ = tmpatch.training_step(classifier, dims={"N": 5}).model.graph.input
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in (x, target)] == [5, 5]


def test_weights_are_chosen_by_name(classifier):
    assert tmpatch.training_step(classifier).weights == ["w", "scale", "bias"]
    assert tmpatch.training_step(classifier, freeze="*a*").weights == ["w"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "unknown loss 'hinge'"),
        ({"optimizer": "lion"}, "unknown optimizer 'lion'"),
        ({"beta1": 0.5}, "sgd has no setting 'beta1'"),
        ({"learning_rate": -1}, "learning_rate must be a number of at least 0"),
        ({"train": "nope"}, "no weight matches 'nope'"),
        ({"freeze": "*"}, "there is no weight to train"),
        ({"prediction": "z"}, "no output 'z'"),
        ({"class_axis": 2}, "no classes along axis 2"),
    ],
)
def test_a_bad_choice_is_named(classifier, options, message):
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.training_step(classifier, **options)


def test_the_commands_write_a_step_and_take_its_state_back(classifier, tmp_path, capsys):
    original, step, trained = classifier.read_bytes(), tmp_path / "step.onnx", tmp_path / "trained.onnx"
    assert main(["training-step", str(classifier), "-o", str(step), "--training-mode"]) == 0
    assert "trains 10 numbers on x, target" in capsys.readouterr().out
    assert main(["training-step", str(classifier), "-o", str(step), "--training-mode", "--json"]) == 0
    state = dict(np.load(json.loads(capsys.readouterr().out)["state"]))
    np.savez(tmp_path / "new.npz", **state | {"scale": f32(0, 0), "bias": np.log(f32(1, 3))})
    assert main(["write-weights", str(classifier), str(tmp_path / "new.npz"), "-o", str(trained)]) == 0
    (y,) = onnxruntime_outputs(onnx.load(trained), {"x": floats(1, 3)})
    np.testing.assert_allclose(y, [[0.25, 0.75]], rtol=1e-6)

    assert main(["training-step", str(classifier), "-o", str(classifier)]) == 2
    assert main(["write-weights", str(classifier), str(tmp_path / "new.npz"), "-o", str(classifier)]) == 2
    assert classifier.read_bytes() == original


def test_a_state_of_another_model_is_refused(classifier):
    with pytest.raises(tmpatch.TmpatchError, match="has no weight 'other'"):
        tmpatch.write_weights(classifier, {"other": W})
    with pytest.raises(tmpatch.TmpatchError, match=r"'w' is float32\[2\], but must be float32\[3, 2\]"):
        tmpatch.write_weights(classifier, {"w": W})
