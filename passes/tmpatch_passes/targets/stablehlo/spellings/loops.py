"""A Loop that cannot be unrolled is a `stablehlo.while`. Stock has no way to that op, but lowers what is in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tmpatch import Size, Tensor, ops
from tmpatch.targets import Block, Value, current_block, record, scope, type_text
from tmpatch_passes.lib import loops
from tmpatch_passes.lib.containers import Packed
from tmpatch_passes.targets.dataflow.spellings import control_flow
from tmpatch_passes.targets.stablehlo.target import stablehlo


@stablehlo.spells(loops.iterate)
def iterate(
    limit: Size | None, enter: Tensor | None, step: loops.Step, state: list[Any]
) -> tuple[list[Any], list[Packed], Size]:
    """Only if it carries tensors that keep their shapes, and collects no rows: XLA's shapes are static."""
    try:
        with scope() as block:
            unrolled = control_flow.iterate(limit, enter, step, state)
    except control_flow.TooLong as error:
        refusal = error
    else:
        current_block().ops += block.ops
        return unrolled
    if not all(isinstance(x, Tensor) for x in state):
        raise refusal

    def goes_on(i: Tensor, going: Tensor, *_: Tensor) -> list[Tensor]:
        return [going if limit is None else going & (i < limit)]

    def body(i: Tensor, going: Tensor, *now: Tensor) -> list[Tensor]:
        with ops.on_trial(False):
            again, following, rows = step(ops.maximum(i.item(), 0), list(now))
        is_endless = limit is None and again is None
        if rows or is_endless or _forms(following) != _forms(now):
            raise refusal
        return [i + 1, going if again is None else again.reshape([]), *following]

    start = [ops.constant(0), ops.constant(True) if enter is None else enter.reshape([]), *state]
    regions = [_region(goes_on, start), _region(body, start)]
    values = record("stablehlo.while", list(map(_builtin, start)), list(map(_type, start)), regions=regions)
    count, _, *last = map(_tensor, values, start)
    return last, [], ops.maximum(count.item(), 0)


def _forms(values: Sequence[Any]) -> list[object]:
    return [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in values]


def _region(build: Callable[..., list[Tensor]], like: Sequence[Tensor]) -> Block:
    with scope() as block:
        block.arguments = [Value(_type(x)) for x in like]
        record("stablehlo.return", list(map(_builtin, build(*map(_tensor, block.arguments, like)))))
    return block


def _type(x: Tensor) -> str:
    sizes = [str(size) if isinstance(size, int) else "?" for size in x.shape]
    return f"tensor<{'x'.join([*sizes, str(x.dtype.storage.mlir).removeprefix('s')])}>"


def _builtin(x: Tensor) -> Value:
    return record("torch_c.to_builtin_tensor", [x.value], [_type(x)])[0]


def _tensor(value: Value, like: Tensor) -> Tensor:
    (held,) = record("torch_c.from_builtin_tensor", [value], [type_text(like.shape, like.dtype)])
    return Tensor(like.shape, like.dtype, held)
