"""What stock gets right and wrong of the ops in `standard/training_batch_norm.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "BatchNormalization",
    "stock converts training mode only from opset 15 on, with all three outputs",
    witness="""(float[4,2,3] x, float[2] s, float[2] b, float[2] m, float[2] v) => (float[4,2,3] y, float[2] m2)
        { y, m2, v2 = BatchNormalization<training_mode=1>(x, s, b, m, v) }""",
    rule="training_batch_norm",
    opset=14,
)
linalg.fault(
    "BatchNormalization",
    "stock does not convert the five-output form",
    witness="""(float[4,2,3] x, float[2] s, float[2] b, float[2] m, float[2] v) => (float[4,2,3] y, float[2] m2)
        { y, m2, v2, m3, v3 = BatchNormalization(x, s, b, m, v) }""",
    rule="training_batch_norm_by_outputs",
)
linalg.fault(
    "BatchNormalization",
    "stock does not convert these opsets",
    witness="""(float[2,1] x = {1, 5}, float[1] p = {2}) => (float[2,1] y) <float[2,1] expected_y = {0, 4}>
        { y = BatchNormalization<is_test=0, epsilon=0.0>(x, p, p, p, p) }""",
    rule="training_batch_norm_by_is_test",
    opset=6,
)
