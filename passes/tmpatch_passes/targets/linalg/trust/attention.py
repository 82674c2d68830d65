"""What stock gets wrong of the ops in `standard/attention.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "Attention",
    "stock has no converter for most forms",
    witness="""(float[1,2,4] q, float[1,3,4] k, float[1,3,4] v) => (float[1,2,4] y)
        { y = Attention<q_num_heads=2, kv_num_heads=2, softcap=0.5>(q, k, v) }""",
    rule="attention",
    opset=24,
)
linalg.fault(
    "Attention",
    "stock has no converter for most forms",
    witness="""(float[1,2,4] q, float[1,3,4] k, float[1,3,4] v) => (float[1,2,4] y)
        { y = Attention<q_num_heads=2, kv_num_heads=2, softcap=0.5>(q, k, v) }""",
    rule="attention_with_broadcast_mask",
)
linalg.fault(
    "FlexAttention",
    NO_CONVERTER,
    witness="""(float[1,2,3,4] q, float[1,1,3,4] k) => (float[1,2,3,4] y)
        { y = ai.onnx.preview.FlexAttention(q, k, k) }""",
    domain="ai.onnx.preview",
)
linalg.fault(
    "RotaryEmbedding",
    "stock takes it for onnxruntime's op of that name, whose inputs come in another order",
    witness="""(float[1,2,3,4] x, float[1,3,2] c, float[1,3,2] s) => (float[1,2,3,4] y)
        { y = RotaryEmbedding(x, c, s) }""",
)
