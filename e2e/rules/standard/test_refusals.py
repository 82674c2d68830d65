"""Ops that no tensor program can stand for are refused, with advice."""

import pytest

from e2e.harness import assert_refused


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (
            """g (float[1,2] x) => (int64 y)
            { z = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(x) y = SequenceLength(z) }""",
            "only at the outputs",
        ),
        ("g (string[2] x) => (float[2] y) { y = Cast<to=1>(x) }", "cannot hold strings"),
        ("g (float[2] x) => (string[2] y) { y = Cast<to=8>(x) }", "cannot hold strings"),
        ("g (uint8[9] x) => (uint8[?,?,3] y) { y = ImageDecoder(x) }", "decode outside the model"),
        ("g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }", "string"),
    ],
    ids=["ZipMap", "parsing", "printing", "ImageDecoder", "StringConcat"],
)
def test_refusal(model, advice):
    assert_refused(model, advice)
