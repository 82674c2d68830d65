"""Ops that no tensor program can stand for are refused, with advice."""

import pytest

from e2e.harness import assert_refused

LINEAR = "coefficients=[1.0, 2.0], intercepts=[0.5]"


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (
            "g (float[1,2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(x) }",
            "zipmap=False",
        ),
        (
            f"""g (float[1,2] x) => (string[1] y, float[1,2] z)
        {{ y, z = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_strings=["a", "b"]>(x) }}""",
            "string",
        ),
        (
            f"""g (float[1,2] x) => (float[1,2] z)
        {{ y, z = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_strings=["a", "b"]>(x) }}""",
            "string",
        ),
        ("g (uint8[9] x) => (uint8[?,?,3] y) { y = ImageDecoder(x) }", "decode outside the model"),
        ("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }", "string"),
    ],
    ids=["ZipMap", "string labels", "unused string labels", "ImageDecoder", "StringConcat"],
)
def test_refusal(model, advice):
    assert_refused(model, advice)
