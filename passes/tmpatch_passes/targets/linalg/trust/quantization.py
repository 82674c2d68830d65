"""What stock gets wrong of the ops in `standard/quantization.py`.

It is left none of them, since it fuses a DequantizeLinear with the ops after it and changes their numbers.
"""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "QuantizeLinear",
    "stock lacks blocks and most types, and fuses what follows into ops that round otherwise",
    witness="(float[2,4] x, float[2,2] s = {0.5, 0.25, 0.125, 2}, int8[2,2] z) => (int8[2,4] y)"
    " { y = QuantizeLinear<block_size=2>(x, s, z) }",
    opset=21,
)
linalg.fault(
    "DequantizeLinear",
    "stock lacks blocks and most types, and fuses what follows into ops that round otherwise",
    witness="(int8[2,4] x, float[2,2] s) => (float[2,4] y) { y = DequantizeLinear<block_size=2>(x, s) }",
    opset=21,
)
linalg.fault(
    "DynamicQuantizeLinear",
    "stock divides by zero if all elements are 0",
    witness="(float[2] x = {0, 0}) => (uint8[2] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }",
)
