"""Before opset 7, the second operand broadcast only on request, and from a chosen axis on."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import family

rules = family("upgrade-onnx-broadcasting", "Binary ops before opset 7, with `broadcast` and `axis`")


def _upgrade(op: str, versions: tuple[int, ...], operand: str, result: str, expected: str) -> None:
    a, b = ("0, 1, 0, 1", "0, 1") if operand == "bool" else ("1, 2, 3, 4", "2, 4")

    @rules.rule(
        op,
        versions,
        name=f"{op.lower()}_by_axis",
        reason="stock skips these opsets, or ignores `axis`",
        witness=f"""({operand}[2,2] a = {{{a}}}, {operand}[2] b = {{{b}}}) => ({result}[2,2] y)
            <{result}[2,2] expected_y = {{{expected}}}> {{ y = {op}<broadcast=1, axis=0>(a, b) }}""",
    )
    def upgrade(a: Tensor, b: Tensor, *, broadcast: int, axis: int | None) -> Tensor:
        is_aligned = not broadcast or axis in (None, a.rank - b.rank)
        leave_to_stock(
            is_aligned
            and a.is_static
            and b.is_static
            and b.rank <= a.rank
            and not (op == "Equal" and a.dtype.is_float)
        )
        if not broadcast:
            return ops.onnx(op, a, ops.with_shape(b, a.shape))
        trailing = 0 if axis is None or not a.rank else a.rank - a.axis(axis) - b.rank
        if b.size == 1:
            return ops.onnx(op, a, b.reshape([]))
        if trailing < 0 or b.rank > a.rank:
            raise InvalidModel(f"{b} does not fit into {a} from axis {axis} on")
        return ops.with_shape(ops.onnx(op, a, b.reshape([*b.shape, *[1] * trailing])), a.shape)


_upgrade("Add", (1, 6), "float", "float", "3, 4, 7, 8")
_upgrade("Sub", (1, 6), "float", "float", "-1, 0, -1, 0")
_upgrade("Mul", (1, 6), "float", "float", "2, 4, 12, 16")
_upgrade("Div", (1, 6), "float", "float", "0.5, 1, 0.75, 1")
_upgrade("Pow", (1,), "float", "float", "1, 4, 81, 256")
_upgrade("And", (1,), "bool", "bool", "0, 0, 0, 1")
_upgrade("Or", (1,), "bool", "bool", "0, 1, 1, 1")
_upgrade("Xor", (1,), "bool", "bool", "0, 1, 1, 0")
_upgrade("Equal", (1,), "int32", "bool", "0, 1, 0, 1")
_upgrade("Less", (1,), "float", "bool", "1, 0, 1, 0")
_upgrade("Greater", (1,), "float", "bool", "0, 0, 0, 0")
