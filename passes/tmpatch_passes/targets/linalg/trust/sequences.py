"""What stock gets wrong of the ops in `standard/sequences.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

_LISTS = "stock lowers a list only where it can fold it away"
_OPTIONALS = "stock cannot lower an optional that is empty, or is decided at run time"


def _witness(nodes: str, result: str = "float[?] y") -> str:
    return f"(float[2] a, float[3] b, int64 i = {{1}}) => ({result}) {{ {nodes} }}"


def _optional_witness(op: str, result: str) -> str:
    return f"""(float[2] a, bool c = {{1}}) => ({result} y) {{
        o = If(c) <then_branch = t () => (optional(float[2]) p) {{ p = Optional(a) }},
                   else_branch = e () => (optional(float[2]) q) {{ q = Optional<type = float[2]>() }}>
        y = {op}(o) }}"""


_HAS_ELEMENT = _optional_witness("OptionalHasElement", "bool")

linalg.fault(
    "SequenceEmpty",
    "stock makes a list of one element",
    witness=_witness("s = SequenceEmpty() y = SequenceLength(s)", "int64 y"),
)
linalg.fault(
    "SequenceConstruct", _LISTS, witness=_witness("s = SequenceConstruct(a, b) y = SequenceAt(s, i)")
)
linalg.fault(
    "SequenceLength", _LISTS, witness=_witness("s = SplitToSequence(b, i) y = SequenceLength(s)", "int64 y")
)
linalg.fault("SequenceAt", _LISTS, witness=_witness("s = SequenceConstruct(a, b) y = SequenceAt(s, i)"))
linalg.fault(
    "SequenceInsert",
    _LISTS,
    witness=_witness(
        "s = SequenceConstruct(a, a) t = SequenceInsert(s, b, i) y = ConcatFromSequence<axis=0>(t)"
    ),
)
linalg.fault(
    "SequenceErase",
    _LISTS,
    witness=_witness("s = SequenceConstruct(a, b) t = SequenceErase(s, i) y = ConcatFromSequence<axis=0>(t)"),
)
linalg.fault(
    "SplitToSequence", _LISTS, witness=_witness("s = SplitToSequence(b, i) y = SequenceAt(s, i)"), opset=21
)
linalg.fault(
    "ConcatFromSequence",
    _LISTS,
    witness=_witness("s = SplitToSequence(b, i) y = ConcatFromSequence<axis=0>(s)"),
)
linalg.fault(
    "SequenceMap",
    _LISTS,
    witness=_witness("""s = SequenceConstruct(a, b)
        t = SequenceMap(s) <body = negate (float[?] p) => (float[?] q) { q = Neg(p) }> y = SequenceAt(t, i)"""),
)
linalg.fault("Optional", _OPTIONALS, witness=_HAS_ELEMENT, opset=18)
linalg.fault("OptionalHasElement", _OPTIONALS, witness=_HAS_ELEMENT, opset=18)
linalg.fault(
    "OptionalGetElement", _OPTIONALS, witness=_optional_witness("OptionalGetElement", "float[2]"), opset=18
)
