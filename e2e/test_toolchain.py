"""A sample that CI also runs on the oldest Python, onnx, onnxruntime and NumPy that tmpatch takes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case
from tmpatch.cli.main import main
from tmpatch.graph.arrays import from_array, to_array
from tmpatch.testing.sweep.runner import sweep

TRAINING = """step (float[N,3,8,8] x, float[4,3,3,3] w, float[4] s, float[4] b, float[4] m, float[4] v)
    => (float[N,4,6,6] y, float[4] new_m, float[4] new_v)
    { c = Conv(x, w) y, new_m, new_v = BatchNormalization<training_mode = 1>(c, s, b, m, v) }"""


@pytest.fixture
def training(tmp_path):
    onnx.save(as_model(TRAINING, 14), tmp_path / "step.onnx")
    return str(tmp_path / "step.onnx")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["check"], "lowers"),
        (["lower", "-o", "-"], "linalg.generic"),
        (["verify"], "matches onnxruntime"),
        (["verify", "--to", "tosa", "--dim", "N=2"], "matches onnxruntime"),
        (["verify", "--to", "stablehlo", "--dim", "N=2"], "matches onnxruntime"),
    ],
)
def test_a_command_works(training, capfd, words, expected):
    assert main([*words, training]) == 0
    assert expected in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("code", "dtype", "words"),
    [
        (TensorProto.BFLOAT16, ml_dtypes.bfloat16, [0x3F80, 0xC000, 0x4040]),
        (TensorProto.FLOAT8E4M3FN, ml_dtypes.float8_e4m3fn, [0x38, 0xC0, 0x44]),
        (TensorProto.INT4, ml_dtypes.int4, [0xE1, 0x03]),
    ],
)
def test_a_constant_of_a_type_that_numpy_lacks(code, dtype, words):
    typed = TensorProto(name="w", data_type=code, dims=[3], int32_data=words)
    raw = from_array(np.array([1, -2, 3]).astype(dtype), "w")
    cases = []
    for tensor in (typed, raw):
        assert to_array(tensor).dtype == dtype and to_array(tensor).tolist() == [1, -2, 3]
        model = as_model("g (float[3] x) => (float[3] y) { c = Cast<to=1>(w) y = Add(x, c) }")
        model.graph.initializer.append(tensor)
        cases.append(make_case(model, {"x": np.float32([1, 1, 1])}, expected=np.float32([2, -1, 4])))
    assert_all_match(cases)


def test_a_right_bfloat16_model_is_never_called_wrong():
    model = as_model("g (bfloat16[4] x) => (bfloat16[4] y) { t = Neg(x) y = Add(t, t) }")
    try:
        assert tmpatch.verify(model).ok
    except tmpatch.TmpatchError as error:
        assert "needs onnx 1.19" in str(error)


def test_whole_graphs_are_right():
    result = sweep(graphs=True, cases=6, seed=1, stock=False, timeout=60)
    assert [f"{c.status} #{c.index} {c.summary}: {c.detail}" for c in result.failures] == []
    assert result.total.tmpatch["right"] >= 4
