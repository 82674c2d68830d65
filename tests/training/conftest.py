import numpy as np
import onnx
import pytest

from e2e.harness import as_model
from e2e.nodes import floats

CLASSIFIER = """g (float[N,3] x) => (float[N,2] y) {
    product = MatMul(x, w)
    normal = BatchNormalization<momentum = 0.75>(product, scale, bias, mean, var)
    y = Softmax(normal)
}"""


@pytest.fixture
def classifier(tmp_path):
    """An inference export, as a file."""
    model, ones = as_model(CLASSIFIER), np.ones(2, np.float32)
    weights = {
        "w": floats(3, 2),
        "scale": floats(2) + 2,
        "bias": floats(2, seed=1),
        "mean": ones,
        "var": ones * 2,
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"
