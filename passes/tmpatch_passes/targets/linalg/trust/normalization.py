"""What stock gets right and wrong of the ops in `standard/normalization.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER, are_static
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    *parameters: Tensor,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
    outputs: Sequence[Declared],
) -> bool:
    if training_mode or not is_test or len(outputs) > 1 or not spatial:
        return False
    has_static_channels = x.rank >= 2 and isinstance(x.shape[1], int)
    return (
        has_static_channels
        and not x.dtype.is_half
        and all(p.is_static and p.dtype is x.dtype for p in parameters)
    )


linalg.fault(
    "BatchNormalization",
    "stock skips opsets before 15, and mishandles spatial=0 and mixed types",
    witness="""(float[2,2] x, float[2] s, float[2] b, double[2] m, double[2] v = {1, 2}) => (float[2,2] y)
        { y = BatchNormalization(x, s, b, m, v) }""",
    rule="batch_norm",
    opset=14,
)


@linalg.converts("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor) -> bool:
    return x.rank > 2 and are_static(x.shape[1:]) and scale.is_static and bias.is_static


linalg.fault(
    "InstanceNormalization",
    "stock divides by a wrong count where a spatial dim is dynamic",
    witness="(float[1,2,H,3] x, float[2] s, float[2] b) => (float[1,2,H,3] y) { y = InstanceNormalization(x, s, b) }",
)


@linalg.converts("GroupNormalization", versions=21)
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, stash_type: int) -> bool:
    return instance_norm(x, scale, bias) and x.dtype is ops.F32 and stash_type == ops.F32.code


linalg.fault(
    "GroupNormalization",
    "stock converts it only where stash_type is the input's type",
    witness="""(double[1,2,3] x, double[2] s, double[2] b) => (double[1,2,3] y)
        { y = GroupNormalization<num_groups=2>(x, s, b) }""",
    rule="group_norm",
)
linalg.fault(
    "GroupNormalization",
    "stock takes a scale for each group as one for each channel",
    witness="""(float[2,4,3] x, float[2] s, float[2] b) => (float[2,4,3] y)
        { y = GroupNormalization<num_groups=2>(x, s, b) }""",
    rule="group_norm_by_group",
)


@linalg.converts("LayerNormalization", versions=17)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    stash_type: int,
    outputs: Sequence[Declared],
) -> bool:
    normalised = x.shape[axis:]
    shapes_match = len(normalised) > 0 and all(p is None or p.shape == normalised for p in (scale, bias))
    has_one_or_all = all(outputs) and len(outputs) != 2
    return shapes_match and has_one_or_all and x.dtype is not ops.F64 and stash_type == ops.F32.code


linalg.fault(
    "LayerNormalization",
    "stock needs all outputs or one, and does not broadcast a dynamic dim of the scale that turns out to be 1",
    witness="(float[2,3] x, float[n1] s) => (float[2,3] y) { y = LayerNormalization(x, s) }",
    rule="layer_norm",
)
linalg.fault(
    "LayerNormalization",
    "stock skips it before opset 17",
    witness="(float[2,3] x, float[3] s) => (float[2,3] y) { y = LayerNormalization(x, s) }",
    rule="layer_norm_of_onnxruntime",
    opset=14,
)
linalg.fault(
    "RMSNormalization",
    NO_CONVERTER,
    witness="(float[2,3] x, float[3] s) => (float[2,3] y) { y = RMSNormalization(x, s) }",
)
linalg.fault(
    "LpNormalization",
    "stock gives NaN where the norm is 0",
    witness="(float[2] x = {0, 0}) => (float[2] y) { y = LpNormalization(x) }",
)
linalg.fault(
    "MeanVarianceNormalization",
    "stock's converter adds epsilon under the root, and its importer's expansion fails but on float32",
    witness="(double[2,2,2,2] x) => (double[2,2,2,2] y) { y = MeanVarianceNormalization(x) }",
    rule="mean_variance_norm",
    opset=13,
)
