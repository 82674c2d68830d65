"""What stock gets right and wrong of the ops in `legacy/broadcasting.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("Add", "Sub", "Mul", "Div", versions=(1, 6))
@linalg.converts("Pow", "And", "Or", "Xor", "Less", "Greater", versions=1)
def aligns_at_the_end(a: Tensor, b: Tensor, *, broadcast: int, axis: int | None) -> bool:
    is_aligned = not broadcast or axis in (None, a.rank - b.rank)
    return is_aligned and a.is_static and b.is_static and b.rank <= a.rank


@linalg.converts("Equal", versions=1)
def equal(a: Tensor, b: Tensor, *, broadcast: int, axis: int | None) -> bool:
    return aligns_at_the_end(a, b, broadcast=broadcast, axis=axis) and not a.dtype.is_float


def _misaligns(op: str, operand: str, result: str, expected: str) -> None:
    a, b = ("0, 1, 0, 1", "0, 1") if operand == "bool" else ("1, 2, 3, 4", "2, 4")
    linalg.fault(
        op,
        "stock skips these opsets, or ignores `axis`",
        witness=f"""({operand}[2,2] a = {{{a}}}, {operand}[2] b = {{{b}}}) => ({result}[2,2] y)
            <{result}[2,2] expected_y = {{{expected}}}> {{ y = {op}<broadcast=1, axis=0>(a, b) }}""",
        rule=f"{op.lower()}_by_axis",
    )


_misaligns("Add", "float", "float", "3, 4, 7, 8")
_misaligns("Sub", "float", "float", "-1, 0, -1, 0")
_misaligns("Mul", "float", "float", "2, 4, 12, 16")
_misaligns("Div", "float", "float", "0.5, 1, 0.75, 1")
_misaligns("Pow", "float", "float", "1, 4, 81, 256")
_misaligns("And", "bool", "bool", "0, 0, 0, 1")
_misaligns("Or", "bool", "bool", "0, 1, 1, 1")
_misaligns("Xor", "bool", "bool", "0, 1, 1, 0")
_misaligns("Equal", "int32", "bool", "0, 1, 0, 1")
_misaligns("Less", "float", "bool", "1, 0, 1, 0")
_misaligns("Greater", "float", "bool", "0, 0, 0, 0")
