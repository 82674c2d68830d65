"""Before opset 7, the second operand broadcast only on request, and from a chosen axis on."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops

rules = RuleSet(
    "decompose-onnx-legacy-broadcasting", "Binary ops before opset 7, with `broadcast` and `axis`"
)


def _upgrade(op: str, versions: tuple[int, ...]) -> None:
    @rules.rule(op, versions, name=f"{op.lower()}_by_axis")
    def upgrade(a: Tensor, b: Tensor, *, broadcast: int, axis: int | None) -> Tensor:
        if not broadcast:
            return ops.onnx(op, a, ops.with_shape(b, a.shape))
        trailing = 0 if axis is None or not a.rank else a.rank - a.axis(axis) - b.rank
        if b.size == 1:
            return ops.onnx(op, a, b.reshape([]))
        if trailing < 0 or b.rank > a.rank:
            raise InvalidModel(f"{b} does not fit into {a} from axis {axis} on")
        return ops.with_shape(ops.onnx(op, a, b.reshape([*b.shape, *[1] * trailing])), a.shape)


_upgrade("Add", (1, 6))
_upgrade("Sub", (1, 6))
_upgrade("Mul", (1, 6))
_upgrade("Div", (1, 6))
_upgrade("Pow", (1,))
_upgrade("And", (1,))
_upgrade("Or", (1,))
_upgrade("Xor", (1,))
_upgrade("Equal", (1,))
_upgrade("Less", (1,))
_upgrade("Greater", (1,))
