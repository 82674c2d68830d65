"""The ops of ai.onnx.ml that prepare features."""

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn
from e2e.values import f32, i64


def test_drawn_forms():
    ops = "ArrayFeatureExtractor Binarizer FeatureVectorizer Imputer LabelEncoder Normalizer OneHotEncoder Scaler"
    assert_all_match(drawn([f"ai.onnx.ml.{op}" for op in ops.split()], 2))


def test_a_repeated_category_and_too_few_imputed_values():
    ml = {"domain": "ai.onnx.ml", "opset": 3}
    imputing = {"imputed_value_floats": [5.0, 6.0], "replaced_value_float": 0.0}
    assert_all_match(
        [
            case("OneHotEncoder", i64(4, 7), cats_int64s=[4, 7, 4], expected=f32([0, 0, 1], [0, 1, 0]), **ml),
            case("Imputer", f32([0, 0, 2]), expected=f32([5, 5, 2]), **imputing, **ml),
        ]
    )
