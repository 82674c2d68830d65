"""What stock gets wrong of the ops in `standard/boundary.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

_NARROW = '<ir_version: 10, opset_import: ["": 25]> witness (int2[3] x) => (int2[3] y) { y = Identity(x) }'
_HEADER = '<ir_version: 10, opset_import: ["": 18]> witness'
_OPTIONAL = f"{_HEADER} (optional(float[3]) x) => (optional(float[3]) y) {{ y = Identity(x) }}"
_SEQUENCE = f"{_HEADER} (seq(float[3]) x) => (seq(float[3]) y) {{ y = Identity(x) }}"

for _op, _witness in (
    ("FromCodes", _NARROW),
    ("ToCodes", _NARROW),
    ("FromFlag", _OPTIONAL),
    ("ToFlag", _OPTIONAL),
    ("FromRows", _SEQUENCE),
    ("ToRows", _SEQUENCE),
):
    linalg.fault(
        _op, "a compiled function takes and returns plain tensors", witness=_witness, domain="tmpatch"
    )
