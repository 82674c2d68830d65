"""What stock gets wrong of the ops in `microsoft/qlinear.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

_ROUNDS = "stock rounds before it adds the zero point, and crashes if one is absent"
_CRASHES = "stock crashes if a zero point is absent"
_OF_STANDARD = "stock takes it for the standard's op, whatever the model's opset"


def _witness(call: str, shape: str = "1,2,3", dtype: str = "uint8") -> str:
    return f"""(uint8[1,2,3] x, float s = {{0.125}}, uint8 z = {{3}}) => ({dtype}[{shape}] y)
        {{ y = com.microsoft.{call} }}"""


def _tie(op: str) -> str:
    return f"""(uint8[2] a = {{4, 4}}, uint8[2] b = {{3, 5}}, float s = {{0.5}}, float t = {{1}}, uint8 z = {{3}})
        => (uint8[2] y) {{ y = com.microsoft.{op}(a, s, z, b, s, z, t, z) }}"""


linalg.fault(
    "QuantizeLinear",
    _OF_STANDARD,
    witness="(float[2] x, float s = {0.125}) => (uint8[2] y) { y = com.microsoft.QuantizeLinear(x, s) }",
    domain=MICROSOFT,
)
linalg.fault(
    "DequantizeLinear",
    _OF_STANDARD,
    witness=_witness("DequantizeLinear(x, s)", dtype="float"),
    domain=MICROSOFT,
)
linalg.fault("QLinearAdd", _ROUNDS, witness=_tie("QLinearAdd"), domain=MICROSOFT)
linalg.fault("QLinearMul", _ROUNDS, witness=_tie("QLinearMul"), domain=MICROSOFT)
linalg.fault("QLinearSigmoid", _CRASHES, witness=_witness('QLinearSigmoid(x, s, "", s, z)'), domain=MICROSOFT)
linalg.fault(
    "QLinearLeakyRelu", _CRASHES, witness=_witness('QLinearLeakyRelu(x, s, "", s, z)'), domain=MICROSOFT
)
linalg.fault(
    "QLinearSoftmax",
    NO_CONVERTER,
    witness=_witness("QLinearSoftmax<opset=13>(x, s, z, s, z)"),
    domain=MICROSOFT,
)
linalg.fault(
    "QLinearGlobalAveragePool",
    "stock rounds otherwise, and lacks channels_last",
    witness=_witness("QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", "1,1,3"),
    domain=MICROSOFT,
)
linalg.fault(
    "QLinearReduceMean",
    NO_CONVERTER,
    witness="""(uint8[2] x = {4, 8}, float s = {0.125}, uint8 z = {3}) => (uint8[1] y) <uint8[1] expected_y = {6}>
        { y = com.microsoft.QLinearReduceMean<axes=[0], keepdims=1>(x, s, z, s, z) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "QLinearAveragePool",
    "stock rounds otherwise, and lacks channels_last",
    witness=_witness("QLinearAveragePool<kernel_shape=[2], channels_last=1>(x, s, z, s, z)", "1,1,3"),
    domain=MICROSOFT,
)
linalg.fault(
    "QLinearConcat",
    "stock needs the type of its result, which ONNX cannot infer, and fails on empty tensors",
    witness="""(uint8[2] x, float s = {0.125}, uint8 z = {3}) => (uint8[2] y)
        { t = com.microsoft.QLinearConcat<axis=0>(s, z, x, s, z) y = Identity(t) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "QLinearWhere",
    NO_CONVERTER,
    witness="""(bool[3] c, uint8[3] x, float s = {0.125}, uint8 z = {3}) => (uint8[3] y)
        { y = com.microsoft.QLinearWhere(c, x, s, z, x, s, z, s, z) }""",
    domain=MICROSOFT,
)
