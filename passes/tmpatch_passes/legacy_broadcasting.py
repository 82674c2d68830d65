"""Before opset 7, the second operand broadcast only on request, and from a chosen axis on."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.stock import family

rules = family("upgrade-onnx-broadcasting", "Binary ops before opset 7, with `broadcast` and `axis`")


def _upgrade(op: str, versions: tuple[int, ...]) -> None:
    @rules.rule(
        op, versions, name=f"{op.lower()}_by_axis", reason="stock skips these opsets, or ignores `axis`"
    )
    def upgrade(a: Tensor, b: Tensor, *, broadcast: int, axis: int | None) -> Tensor:
        if not broadcast:
            return ops.onnx(op, a, ops.with_shape(b, a.shape))
        trailing = 0 if axis is None or not a.rank else a.rank - a.axis(axis) - b.rank
        if b.size == 1:
            return ops.onnx(op, a, b.reshape([]))
        if trailing < 0 or b.rank > a.rank:
            raise InvalidModel(f"{b} does not fit into {a} from axis {axis} on")
        return ops.with_shape(ops.onnx(op, a, b.reshape([*b.shape, *[1] * trailing])), a.shape)


for _op in ("Add", "Sub", "Mul", "Div"):
    _upgrade(_op, (1, 6))
for _op in ("Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"):
    _upgrade(_op, (1,))
