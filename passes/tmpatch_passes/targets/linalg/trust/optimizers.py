"""What stock gets wrong of the ops in `standard/optimizers.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _witness(op: str, states: str, attributes: str = "") -> str:
    inputs, results = (
        ", ".join(f"float[1] {name}{suffix}" for name in states) for suffix in (" = {0.5}", "2")
    )
    return f"""(float r = {{0.1}}, int64 t = {{1}}, float[1] x, float[1] g, {inputs}) => (float[1] x2, {results})
        {{ x2, {", ".join(name + "2" for name in states)} =
           ai.onnx.preview.training.{op}{attributes}(r, t, x, g, {", ".join(states)}) }}"""


linalg.fault("Adagrad", NO_CONVERTER, witness=_witness("Adagrad", "h"), domain="ai.onnx.preview.training")
linalg.fault(
    "Momentum",
    NO_CONVERTER,
    witness=_witness("Momentum", "v", '<alpha=0.9, beta=0.5, mode="standard", norm_coefficient=0.1>'),
    domain="ai.onnx.preview.training",
)
linalg.fault("Adam", NO_CONVERTER, witness=_witness("Adam", "vh"), domain="ai.onnx.preview.training")
