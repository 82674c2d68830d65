"""What stock gets wrong of the ops in `standard/packing.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault("BitCast", NO_CONVERTER, witness="(float[3] x) => (int32[3] y) { y = BitCast<to=6>(x) }")
linalg.fault("Pack", NO_CONVERTER, witness="(uint8[3] x) => (uint8[3] y) { y = Pack<bits=8>(x) }")
linalg.fault(
    "Unpack", NO_CONVERTER, witness="(uint8[3] x, int64 n = {8}) => (uint8[8] y) { y = Unpack<bits=3>(x, n) }"
)
linalg.fault(
    "DequantizePacked",
    NO_CONVERTER,
    witness='(uint8[34] x) => (float[32] y) { y = DequantizePacked<format="gguf:q8_0", shape=[32]>(x) }',
)
