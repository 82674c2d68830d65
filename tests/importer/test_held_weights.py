import numpy as np
import onnx
import pytest

from e2e.harness import as_model
from tmpatch.importer.files_read import whole_model
from tmpatch.importer.held_weights import HeldWeights
from tmpatch.testing.oracles import ORACLES

WEIGHT = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def saved(nodes):
    model = as_model(f"g (float[1,256] x) => (float[1,256] y) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model.SerializeToString()


@pytest.mark.parametrize("oracle", ORACLES.values())
def test_an_oracle_gets_a_large_weight_as_an_input(oracle):
    data, held, x = saved("y = MatMul(x, w)"), HeldWeights(), np.ones((1, 256), np.float32)
    light = whole_model(data, None, held=held)
    asked, weights = held.as_inputs(light)
    assert max(light.ByteSize(), asked.ByteSize()) < 1000
    np.testing.assert_allclose(oracle(asked, weights | {"x": x})[0], x @ WEIGHT, atol=1e-4)
    assert held.inlined(light).SerializeToString() == data


def test_a_contrib_ops_weight_stays_a_constant():
    data, held = saved("y = com.microsoft.FusedMatMul(x, w)"), HeldWeights()
    asked, weights = held.as_inputs(whole_model(data, None, held=held))
    assert not weights and asked.SerializeToString() == data
