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


def shared_witness(graph: str) -> str:
    """For a fault that several ops have. It shows one of them, so its opset is its own."""
    return f'<ir_version: 10, opset_import: ["" : 21]> witness {graph}'


_OTHER_OP = """(float[2,3] x, int64[2,2] i = {0, 1, 1, 0}, float[2,2] u) => (float[2,3] y)
    { y = ScatterElements<axis=1, reduction="max">(x, i, u) }"""
_OTHER_TYPE = """(uint8[2] a = {200, 9}, uint8[2] b = {3, 250}, int8[1,1,2,2] x) => (bool[2] y, int8[1,1,1,1] z)
    { y = Less(a, b) z = MaxPool<kernel_shape=[2,2]>(x) }"""
_EMPTY = "(float[0,3] x) => (float[0,6] y) <int64[2] r = {1, 2}> { y = Tile(x, r) }"
_COMPUTED = "(float[2,3] x, int64[2] s = {3, 2}) => (float[?,?] y) { y = Reshape(x, s) }"
_DYNAMIC = "(float[n2,n3] x) => (float[?,?] y) <int64[2] r = {2, 2}> { y = Tile(x, r) }"
_UNUSUAL_WINDOW = (
    "(float[1,1,5,5] x) => (float[1,1,3,3] y) { y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x) }"
)
_MANY_DIMS = "(float[1,2,2,3,4,2] x) => (float[1,2,1,1,1,1] y) { y = GlobalAveragePool(x) }"
_UNSIGNED = "() => (uint8[2] y) { y = Constant<value=uint8[2] {200, 9}>() }"

_SIZES_AT_RUN_TIME = "stock builds it through dynamic sizes, in a way that may not lower"


def trust_stock(
    target: Target, floats: Collection[DType], also: Sequence[str] = (), *, otherwise: str
) -> None:
    """Of what stock gets right on linalg, keep the ops here, and those `also`. Arithmetic must be on `floats`."""
    on_floats = (*_ON_FLOATS, *also)
    target.trusts_only(
        *_MOVES, *_ON_BOOLS, *on_floats, otherwise=otherwise, witness=shared_witness(_OTHER_OP)
    )

    def has_other_type(first: Tensor, *others: Tensor) -> bool:
        return (others[0] if first.dtype is ops.BOOL and len(others) == 2 else first).dtype not in floats

    for listed, reason, applies, witness in (
        (
            on_floats,
            f"stock is trusted with it only on {', '.join(map(str, floats))}",
            has_other_type,
            _OTHER_TYPE,
        ),
        ({*_BY_SHAPE, *on_floats}, "stock is not trusted with empty tensors", _has_empty_operand, _EMPTY),
        (
            (*_BY_OPERAND, *_REDUCTIONS),
            "stock cannot read sizes or axes from a tensor",
            _has_computed_operand,
            _COMPUTED,
        ),
        (_BY_SHAPE, _SIZES_AT_RUN_TIME, is_dynamic, _DYNAMIC),
        (_POOLS, "stock is right only on plain windows of two dims", _has_unusual_window, _UNUSUAL_WINDOW),
        (["GlobalAveragePool"], "stock lacks pools of more than two dims", _has_three_dims, _MANY_DIMS),
        (["Conv", *_POOLS], _SIZES_AT_RUN_TIME, _pads_automatically, _DYNAMIC),
        (["Constant"], "stock cannot lower every unsigned constant", _is_unsigned, _UNSIGNED),
        (
            ["Slice"],
            _SIZES_AT_RUN_TIME,
            _has_several_axes,
            _DYNAMIC,
        ),
    ):
        for op in listed:
            target.fails(op, reason, witness=shared_witness(witness))(applies)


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
