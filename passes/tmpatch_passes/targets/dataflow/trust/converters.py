"""The ops whose converters build only what both dialects have, and the forms of them that go wrong all the same."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tmpatch import DType, Target, Tensor, ops
from tmpatch_passes.targets.linalg.common import are_constant

_BY_OPERAND = ("Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Expand", "Tile")
_BY_SHAPE = (*_BY_OPERAND, "Shape", "Size", "Flatten", "Concat", "DepthToSpace", "SpaceToDepth")
_MOVES = (*_BY_SHAPE, "Constant", "Identity", "Transpose")
_ON_BOOLS = ("And", "Or", "Xor", "Not")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
_POOLS = ("MaxPool", "AveragePool")
_ON_FLOATS = (
    *("Add", "Sub", "Mul", "Sum", "Max", "Min", "Abs", "Neg", "Exp", "Log", "Sin", "Cos", "Erf"),
    *("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Where"),
    *("Tanh", "Sigmoid", "Gelu", "LeakyRelu", "Softmax", "LogSoftmax"),
    *("MatMul", "Gemm", "Conv", "GlobalAveragePool", "BatchNormalization", "LayerNormalization"),
    *_POOLS,
    *_REDUCTIONS,
)


def trust_stock(
    target: Target, floats: Collection[DType], also: Sequence[str] = (), *, otherwise: str
) -> None:
    """Of what stock gets right on linalg, keep the ops here, and those `also`. Arithmetic must be on `floats`."""
    on_floats = (*_ON_FLOATS, *also)
    target.trusts_only(*_MOVES, *_ON_BOOLS, *on_floats, otherwise=otherwise)

    def has_other_type(first: Tensor, *others: Tensor) -> bool:
        return (others[0] if first.dtype is ops.BOOL and len(others) == 2 else first).dtype not in floats

    for listed, reason, applies in (
        (on_floats, f"stock is trusted with it only on {', '.join(map(str, floats))}", has_other_type),
        ({*_BY_SHAPE, *on_floats}, "stock is not trusted with empty tensors", _has_empty_operand),
        (
            (*_BY_OPERAND, *_REDUCTIONS),
            "stock cannot read sizes or axes from a tensor",
            _has_computed_operand,
        ),
        (_BY_SHAPE, "stock reads its dynamic sizes in a way that does not lower", is_dynamic),
        (_POOLS, "stock is right only on plain windows of two dims", _has_unusual_window),
        (["GlobalAveragePool"], "stock has no pool of three dims", _has_three_dims),
        (["Conv", *_POOLS], "stock pads it to a dynamic shape", _pads_automatically),
        (["Constant"], "stock cannot lower every unsigned constant", _is_unsigned),
        (["Slice"], "stock slices one axis after another, through dynamic shapes", _has_several_axes),
    ):
        for op in listed:
            target.fails(op, reason)(applies)


def is_dynamic(*inputs: Tensor | None, results: Sequence[Tensor | None]) -> bool:
    return not all(x is None or x.is_static for x in (*inputs, *results))


def _has_empty_operand(*inputs: Tensor | None) -> bool:
    return any(x is not None and 0 in x.shape for x in inputs)


def _has_computed_operand(_: Tensor, *operands: Tensor | None) -> bool:
    return not are_constant(*operands)


def _has_unusual_window(x: Tensor, *, ceil_mode: int = 0, dilations: Sequence[int] | None) -> bool:
    return x.rank != 4 or bool(ceil_mode) or max(dilations or [1]) > 1


def _has_three_dims(x: Tensor) -> bool:
    return x.rank > 4


def _pads_automatically(*, auto_pad: str) -> bool:
    return auto_pad.startswith("SAME")


def _has_several_axes(_: Tensor, starts: Tensor | None = None) -> bool:
    return starts is None or starts.size != 1


def _is_unsigned(*, results: Sequence[Tensor]) -> bool:
    return results[0].dtype.is_unsigned
