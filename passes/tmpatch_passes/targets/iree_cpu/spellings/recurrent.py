"""LSTM, GRU and RNN with their usual activations. Any other stays a loop of small kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib.rnn import Recurrence
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, as_tensor
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy, dense
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels import recurrence
from tmpatch_passes.targets.iree_cpu.kernels.launch import launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Tile
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

# The number of gates, and the activations.
_CELLS = {"RNN": (1, ["tanh"]), "GRU": (3, ["sigmoid", "tanh"]), "LSTM": (4, ["sigmoid", "tanh", "tanh"])}
_REVERSED_WAY = {"forward": -1, "reverse": 0, "bidirectional": 1}


def recurrent(
    cell: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int | None,
    direction: str,
    layout: int = 0,
    activations: Sequence[str] | None,
    clip: float | None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    **_: Any,
) -> list[Tensor]:
    gates, usual = _CELLS[cell]
    names = [name.lower() for name in activations or usual * 2]
    is_usual = names == usual * 2 or (names == usual and direction != "bidirectional")
    if not is_usual or clip is not None or input_forget or peepholes is not None:
        raise NotApplicable
    if (
        x.dtype.accumulator is not ops.F32
        or direction not in _REVERSED_WAY
        or {x.rank, w.rank, r.rank} != {3}
    ):
        raise NotApplicable
    depth, lanes = r.shape[2] if hidden_size is None else hidden_size, machine().lanes
    if not isinstance(depth, int) or 0 in (*x.shape, depth):
        raise NotApplicable
    how, lacking = Recurrence(depth, direction, layout), -depth % lanes
    x, ways, hidden = how.swapped(x.widen()), how.ways, depth + lacking
    steps, batch, width = (x := ops.with_shape(x, [*x.shape[:2], w.shape[2]])).shape

    bias, inner_bias = how.total_bias(b, gates), None
    if b is not None and linear_before_reset:
        of_input, of_state = how.biases(b, gates)
        inner_bias = ops.pad(of_state[:, 2 * depth :], [(0, lacking)])
        bias = of_input + ops.pad(of_state[:, : 2 * depth], [(0, depth)])
    w = ops.with_shape(w, [ways, gates * depth, width]).widen().reshape([ways * gates * depth, width])
    projected = x.reshape([steps * batch, width]) @ w.transpose([1, 0])
    projected = projected if bias is None else projected + bias.reshape([-1])
    projected = ops.pad(projected.reshape([steps, batch, ways, gates, depth]), [(0, lacking)])
    r = ops.with_shape(r, [ways, gates * depth, depth]).widen().reshape([ways, gates, depth, depth])
    r = ops.pad(r, [(0, lacking), (0, 0)]).reshape([ways, gates, -1, lanes, depth]).transpose([0, 2, 4, 1, 3])
    initial = [
        None if state is None else ops.pad(how.start(state, batch, ops.F32), [(0, lacking)])
        for state in (initial_h, initial_c)
    ]
    lengths = None if lengths is None else ops.with_shape(lengths, [batch]).to(ops.I32)

    kind = f"linear {cell}" if linear_before_reset else cell
    size = recurrence.Sizes(steps, ways, batch, depth, hidden, _REVERSED_WAY[direction])
    heavy = Heavy(partial(_launch, kind, size), is_finished=False)
    rows = heavy(
        projected, r, inner_bias, *initial, lengths, shape=[steps + recurrence.STATES, ways, batch, hidden]
    )
    y, *last = (ops.narrow(rows, 0, *part)[..., :depth] for part in ((0, steps), (steps, 1), (steps + 1, 1)))
    last = [state[0] if lengths is None else ops.where(lengths[:, None] > 0, state[0], 0) for state in last]
    return [ops.moveaxis(y, 2, 0) if layout else y, *map(how.swapped, last)][: 3 if cell == "LSTM" else 2]


def _launch(
    cell: str, size: recurrence.Sizes, finish: Expression, projected: View, r: View, *others: View | None
) -> Tensor:
    inner_bias, h, c, lengths = (x and as_tensor(x) for x in others)
    gates, _ = _CELLS[cell.removeprefix("linear ")]
    tile = Tile(min((machine().registers - 1) // gates - 1, 6), gates, machine().lanes)
    operands = recurrence.Operands(as_tensor(projected), dense(r), inner_bias, (h, c), lengths)
    groups = recurrence.groups(size, tile)
    return launch(recurrence.recurrence, groups, finish.result, size, operands, cell=cell, tile=tile)[0]


for _cell in _CELLS:
    iree_cpu.spells(f"onnx.{_cell}")(partial(recurrent, _cell))
