import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model
from tmpatch.cli.main import main
from tmpatch.importer import load_model

BY_RATE = """
g (float[N,4] x, int64 sr) => (float y) {
    high = Constant<value_int = 16000>()
    is_high = Equal(sr, high)
    y = If(is_high) <
        then_branch = a () => (float[N,4] kept) { kept = Tanh(x) },
        else_branch = b () => (float[] total) { total = ReduceSum<keepdims = 0>(x) }
    >
}
""".replace("(float y)", "(float[] y)")


def test_the_if_that_hangs_on_a_constant_folds_away(tmp_path):
    onnx.save(as_model(BY_RATE), tmp_path / "m.onnx")
    text = str(tmpatch.import_onnx(tmp_path / "m.onnx", constants={"sr": 16000}))
    assert "If" not in text and "%arg1" not in text and "Tanh" in text
    assert main(["verify", str(tmp_path / "m.onnx"), "--constant", "sr=8000"]) == 0


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("int64[1]", 3, np.array([3])),
        ("bool[1]", True, np.array([True])),
        ("float[2,2]", 1, np.ones((2, 2), "f")),
        ("float16[1,2]", [0.1, 2], np.array([[0.1, 2]], "f2")),
        ("int32[N]", [1, 2, 3], np.array([1, 2, 3], "i4")),
    ],
)
def test_a_value_takes_the_inputs_type_and_shape(declared, value, expected):
    model = load_model(
        as_model(f"g ({declared} c) => ({declared} y) {{ y = Identity(c) }}"), constants={"c": value}
    )
    assert not model.graph.input
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(model.graph.initializer[0]), expected, strict=True
    )


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"d": 1}, "no input named 'd'"),
        ({"c": 1.5}, "is int8, so it cannot be 1.5"),
        ({"c": 300}, "cannot be 300"),
        ({"c": "one"}, "cannot be 'one'"),
        ({"c": [1, 2, 3]}, r"has the shape \[2\], but its value has \[3\]"),
    ],
)
def test_a_value_that_does_not_fit(constants, message):
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.import_onnx(as_model("g (int8[2] c) => (int8[2] y) { y = Neg(c) }"), constants=constants)


def test_independent_dims_of_one_name_broadcast():
    model = as_model("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    feeds = {"a": np.ones(1, "f"), "b": np.arange(3, dtype="f")}
    assert tmpatch.verify(model, feeds, independent_dims=True).ok
