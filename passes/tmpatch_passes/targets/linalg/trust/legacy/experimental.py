"""What stock gets wrong of the ops in `legacy/experimental.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _witness(call: str, opset: int = 9) -> str:
    graph = f"witness (float[1,2,3,3] x) => (float[1,2,?,?] y) {{ y = {call}(x) }}"
    return f'<ir_version: 4, opset_import: ["": {opset}]> {graph}'


linalg.fault("Affine", NO_CONVERTER, witness=_witness("Affine<alpha=2.0, beta=0.5>"))
linalg.fault("Scale", NO_CONVERTER, witness=_witness("Scale<scale=2.0>"))
linalg.fault("ScaledTanh", NO_CONVERTER, witness=_witness("ScaledTanh<alpha=2.0, beta=0.5>"))
linalg.fault("ParametricSoftplus", NO_CONVERTER, witness=_witness("ParametricSoftplus<alpha=2.0, beta=0.5>"))
linalg.fault("ImageScaler", NO_CONVERTER, witness=_witness("ImageScaler<scale=2.0, bias=[0.5, 1.0]>"))
linalg.fault("Crop", NO_CONVERTER, witness=_witness("Crop<border=[1, 0, 0, 1]>"))
linalg.fault(
    "DynamicSlice",
    NO_CONVERTER,
    witness="""<ir_version: 4, opset_import: ["": 9]>
        witness (float[4] x, int64[1] a = {1}, int64[1] b = {-1}) => (float[?] y) { y = DynamicSlice(x, a, b) }""",
)
linalg.fault("MemcpyFromHost", NO_CONVERTER, witness=_witness("MemcpyFromHost"))
linalg.fault("MemcpyToHost", NO_CONVERTER, witness=_witness("MemcpyToHost"))
linalg.fault(
    "ThresholdedRelu",
    "stock converts it only from opset 10 on",
    witness=_witness("ThresholdedRelu<alpha=0.5>"),
    rule="early_thresholded_relu",
)
linalg.fault(
    "MeanVarianceNormalization",
    "stock does not know the op's first form",
    witness=_witness("MeanVarianceNormalization<across_channels=1>", opset=8),
    rule="early_mean_variance_norm",
)
