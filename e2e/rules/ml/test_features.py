"""The ops of ai.onnx.ml that prepare features."""

from e2e.harness import assert_all_match
from e2e.nodes import drawn


def test_drawn_forms():
    ops = "ArrayFeatureExtractor Binarizer FeatureVectorizer Imputer LabelEncoder Normalizer OneHotEncoder Scaler"
    assert_all_match(drawn([f"ai.onnx.ml.{op}" for op in ops.split()], 2))
