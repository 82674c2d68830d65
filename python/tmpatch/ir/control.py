"""Branches and loops that run with the model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.ir import aten, creation, dim, elementwise, indexing, layout, trace
from tmpatch.ir.dim import Dim, Size
from tmpatch.ir.dtype import BOOL, I64, DType
from tmpatch.ir.tensor import Tensor, type_text
from tmpatch.ir.trace import Value

_Sizes = list[Size | None]
"""A shape, with None for a size that differs between branches or iterations."""


class _ShapeChanges(Exception):
    """IREE follows a carried tensor's shape through `scf.while`. In `scf.for` it keeps the first, silently."""


def cond(
    condition: Tensor | Size, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of one branch. Where the condition is a constant, the other is not even traced."""
    flag = creation.as_tensor(condition, BOOL).reshape([])
    if flag.is_constant:
        return list(then() if flag.numpy() else otherwise())
    with trace.scope() as first:
        left = list(then())
    with trace.scope() as second:
        right = list(otherwise())
    if len(left) != len(right):
        raise InvalidModel(f"one branch has {len(left)} results, and the other {len(right)}")
    shapes = [
        [None if size is None or first.owns(size) else size for size in _common(a.shape, a, b)]
        for a, b in zip(left, right)
    ]
    types = [_type(sizes, x.dtype) for sizes, x in zip(shapes, left)]
    for position, a in enumerate(left):
        # Where a branch computes the result anyway, the anchor is fused with that.
        block, results = (first, left) if _is_built_in(first, a) else (second, right)
        with trace.resume(block):
            results[position] = _anchored(results[position])
    for block, results in ((first, left), (second, right)):
        with trace.resume(block):
            trace.record("torch.prim.If.yield", _values(results, types))
    return _tensors(
        trace.record("torch.prim.If", [_truth(flag)], types, regions=[first, second]), shapes, left
    )


def _is_built_in(block: trace.Block, x: Tensor) -> bool:
    with trace.resume(block):
        return x.known is None and x.value.op in block.ops


def _anchored(x: Tensor) -> Tensor:
    """`x`, from an op that stays in this branch.

    If both branches' values fold to ones from outside, MLIR selects between them, which stock rejects for tensors.
    """
    zero = creation.opaque(0).to(x.dtype.storage)
    if 0 in x.shape:
        return aten.aten_results("broadcast_to", zero, list(x.shape), types=[(x.shape, x.dtype)])[0]
    held = x.relabel(x.shape, x.dtype.storage)
    return elementwise.where(creation.opaque(1) > 0, held, zero).relabel(x.shape, x.dtype)


def for_loop(count: Size, body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> list[Tensor]:
    """`state = body(i, *state)` for each i below `count`; i is a Dim."""
    if count == 0:
        return list(state)
    always = aten.operand(True)
    with contextlib.suppress(_ShapeChanges):
        return _loop(count, always, lambda i, now: (always, body(i, *now)), state)

    def step(i: Tensor, *now: Tensor) -> list[Tensor]:
        return [i + 1, *body(dim.maximum(i.item(), 0), *now)]

    return while_loop(lambda i, *_: i < count, step, [creation.constant(0), *state])[1:]


def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]
) -> list[Tensor]:
    """`state = body(*state)` for as long as `condition(*state)` holds."""

    def step(_: Dim, now: list[Tensor]) -> tuple[Value, Sequence[Tensor]]:
        following = body(*now)
        return _truth(condition(*following)), following

    # Stock drops the exit test of a loop whose first test folds to true.
    enter = _truth((creation.opaque(1) > 0) & condition(*state))
    return _loop(None, enter, step, state)


def checkpoint() -> Callable[[Size], bool]:
    """A test of whether a size is defined already, and so means the same outside a body that is traced later."""
    moment = dim.now()
    return lambda size: not isinstance(size, Dim) or size.born < moment


def _hide_sizes(x: Tensor, sizes: _Sizes) -> Tensor:
    """MLIR pushes a start value's static size into the loop, even where the body changes it."""
    for axis, (size, kept) in enumerate(zip(x.shape, sizes)):
        if kept is None and isinstance(size, int):
            x = indexing.take(x, creation.arange(creation.opaque(size).item()), axis)
    return x


def _loop(
    count: Size | None,
    enter: Value,
    step: Callable[[Dim, list[Tensor]], tuple[Value, Sequence[Tensor]]],
    state: Sequence[Tensor],
) -> list[Tensor]:
    """Trace the body again, with fewer sizes assumed, until it keeps all that are.

    A loop without a `count` carries its condition too, and that is read afterwards. IREE crashes on an
    `scf.while` whose results do not line up with its operands, the first of which is the condition.
    """
    flags = [enter] if count is None else []
    flag_types = [flag.type for flag in flags]
    shapes: list[_Sizes] = [list(x.shape) for x in state]
    while True:
        types = [_type(sizes, x.dtype) for sizes, x in zip(shapes, state)]
        with trace.scope() as block:
            block.arguments = [Value(type) for type in (aten.INT, *flag_types, *types)]
            index = dim.leaf("item", (block.arguments[0],))
            again, following = step(index, _tensors(block.arguments[1 + len(flags) :], shapes, state))
            if len(following) != len(state):
                raise InvalidModel(
                    f"the loop carries {len(state)} values, but its body gives {len(following)}"
                )
            kept = [_common(sizes, x, y) for sizes, x, y in zip(shapes, state, following)]
            if kept == shapes:
                trace.record(
                    "torch.prim.Loop.condition", [again, *[again] * len(flags), *_values(following, types)]
                )
                break
        if count is not None:
            raise _ShapeChanges
        shapes = kept
    start = _values(list(map(_hide_sizes, state, shapes)), types)
    operands = [aten.operand(int(I64.highest) if count is None else count), enter, *flags, *start]
    results = trace.record("torch.prim.Loop", operands, [*flag_types, *types], regions=[block])
    for going in results[: len(flags)]:
        aten.require(dim.leaf("item", (aten.scalar_op("Int.bool", going),)) < 1, "a loop ended too soon")
    return _tensors(results[len(flags) :], shapes, state)


def _common(sizes: Sequence[Size | None], a: Tensor, b: Tensor) -> _Sizes:
    if a.dtype is not b.dtype:
        raise InvalidModel(f"a value is {a} on one path and {b} on another")
    if a.rank != b.rank:
        raise Unsupported(f"a value is {a} on one path and {b} on another, and MLIR needs one rank")
    return [size if size == other else None for size, other in zip(sizes, b.shape)]


def _truth(flag: Tensor) -> Value:
    return aten.scalar_op("Bool.Tensor", flag.reshape([]), type=aten.BOOL)


def _type(sizes: _Sizes, dtype: DType) -> str:
    return type_text(aten.fresh_shape(Value(""), sizes), dtype)


def _values(tensors: Sequence[Tensor], types: list[str]) -> list[Value]:
    return [layout.cast_value(creation.unfoldable(x).value, type) for x, type in zip(tensors, types)]


def _tensors(values: Sequence[Value], shapes: list[_Sizes], like: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(aten.fresh_shape(v, sizes), x.dtype, v) for v, sizes, x in zip(values, shapes, like)]
