"""What stock gets wrong of the ops in `ml/features.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import ML, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _on(call: str, result: str = "float[2,3]", x: str = "float[2,3]") -> str:
    return f"({x} x) => ({result} y) {{ y = ai.onnx.ml.{call} }}"


_ENCODER = _on("LabelEncoder<keys_int64s=[0, 1], values_floats=[4.0, 5.0]>(x)", x="int64[2,3]")

linalg.fault(
    "ArrayFeatureExtractor",
    NO_CONVERTER,
    witness="(float[2,3] x) => (float[2,1] y) <int64[1] i = {2}> { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }",
    domain=ML,
)
linalg.fault("Binarizer", NO_CONVERTER, witness=_on("Binarizer(x)"), domain=ML)
linalg.fault(
    "FeatureVectorizer", NO_CONVERTER, witness=_on("FeatureVectorizer<inputdimensions=[3]>(x)"), domain=ML
)
linalg.fault("Imputer", NO_CONVERTER, witness=_on("Imputer<imputed_value_floats=[1.0]>(x)"), domain=ML)
linalg.fault("LabelEncoder", NO_CONVERTER, witness=_ENCODER, domain=ML, rule="label_encoder_2")
linalg.fault("LabelEncoder", NO_CONVERTER, witness=_ENCODER, domain=ML, rule="label_encoder_4")
linalg.fault("Normalizer", NO_CONVERTER, witness=_on('Normalizer<norm="L2">(x)'), domain=ML)
linalg.fault(
    "OneHotEncoder",
    NO_CONVERTER,
    witness=_on("OneHotEncoder<cats_int64s=[0, 1]>(x)", "float[2,3,2]", "int64[2,3]"),
    domain=ML,
)
linalg.fault("Scaler", NO_CONVERTER, witness=_on("Scaler<offset=[1.0], scale=[2.0]>(x)"), domain=ML)
