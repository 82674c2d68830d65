import numpy as np
import onnx
import pytest

from e2e.harness import as_model
from tmpatch.cli.main import main


@pytest.fixture
def command(capfd):
    def run(*words):
        code = main([str(word) for word in words])
        return code, *capfd.readouterr()

    return run


@pytest.fixture
def dense(tmp_path):
    """A model with its weights in `weights.bin`, and the function that it computes."""
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((40, 30), "f"), "b": random.standard_normal(30, "f")}
    model = as_model("g (float[4,40] x) => (float[4,30] y) { [product] p = MatMul(x, w) y = Add(p, b) }")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, tmp_path / "dense.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "dense.onnx", lambda x: x @ weights["w"] + weights["b"]
