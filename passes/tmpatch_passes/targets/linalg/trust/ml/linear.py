"""What stock gets wrong of the ops in `ml/linear.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import ML, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

_SUPPORT = 'kernel_type="RBF", kernel_params=[0.5, 0.0, 1.0], support_vectors=[1.0, 0.0, 0.0, 1.0], rho=[0.1]'


def _regressor(call: str) -> str:
    return f"(float[3,2] x) => (float[3,1] y) {{ y = ai.onnx.ml.{call}(x) }}"


def _classifier(call: str) -> str:
    return f"(float[3,2] x) => (int64[3] y, float[3,2] z) {{ y, z = ai.onnx.ml.{call}(x) }}"


linalg.fault(
    "LinearRegressor", NO_CONVERTER, witness=_regressor("LinearRegressor<coefficients=[1.0, 2.0]>"), domain=ML
)
linalg.fault(
    "LinearClassifier",
    NO_CONVERTER,
    witness=_classifier(
        "LinearClassifier<coefficients=[1.0, 2.0], intercepts=[0.5], classlabels_ints=[4, 7]>"
    ),
    domain=ML,
)
linalg.fault(
    "SVMRegressor",
    NO_CONVERTER,
    witness=_regressor(f"SVMRegressor<{_SUPPORT}, n_supports=2, coefficients=[1.0, -2.0]>"),
    domain=ML,
)
linalg.fault(
    "SVMClassifier",
    NO_CONVERTER,
    witness=_classifier(
        f"SVMClassifier<{_SUPPORT}, vectors_per_class=[1, 1], coefficients=[1.0, -2.0], classlabels_ints=[4, 7]>"
    ),
    domain=ML,
)
