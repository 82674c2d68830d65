"""The recurrences of RNN, GRU and LSTM, apart from how their matrix products are computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tmpatch import DType, InvalidModel, Size, Tensor, ops
from tmpatch.targets import MOST_UNROLLED, scope
from tmpatch_passes.lib.activations import rectified, within_unit
from tmpatch_passes.lib.lookup import require_within

Product = Callable[[int, Tensor], Tensor]
"""Multiplies a matrix by the weights of the direction with that number: [rows, width] to [rows, gates * hidden]."""
Activation = Callable[[Tensor], Tensor]
Cell = Callable[[int, Tensor, list[Tensor]], list[Tensor]]
"""From a direction, one step of the projected input and the state, to the next state, which starts with H."""

Collected = tuple[list[Tensor], list[Tensor]]
TimeStep = Callable[[Size, Sequence[Tensor]], Collected]

_PAGE = 16
_RUNS_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


# Each function, and the default of each of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], list[float | None]]] = {
    "relu": (rectified, []),
    "tanh": (ops.tanh, []),
    "sigmoid": (ops.sigmoid, []),
    "affine": (lambda x, alpha, beta: x * alpha + beta, [1.0, 0.0]),
    "leakyrelu": (lambda x, alpha: ops.onnx("LeakyRelu", x, alpha=alpha), [0.01]),
    "thresholdedrelu": (lambda x, alpha: ops.onnx("ThresholdedRelu", x, alpha=alpha), [1.0]),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, [None, None]),
    "hardsigmoid": (lambda x, alpha, beta: within_unit(x * alpha + beta), [0.2, 0.5]),
    "elu": (lambda x, alpha: ops.onnx("Elu", x, alpha=alpha), [1.0]),
    "softsign": (lambda x: x / (abs(x) + 1), []),
    "softplus": (lambda x: ops.onnx("Softplus", x), []),
}


@dataclass(frozen=True)
class Recurrence:
    """The attributes that the three ops share."""

    hidden_size: Size
    direction: str = "forward"
    layout: int = 0
    activations: Sequence[str] | None = None
    activation_alpha: Sequence[float] | None = None
    activation_beta: Sequence[float] | None = None
    clip: float | None = None

    def __post_init__(self) -> None:
        if self.direction not in _RUNS_BACKWARDS:
            raise InvalidModel(f"direction must be one of {', '.join(_RUNS_BACKWARDS)}")
        if self.layout not in (0, 1):
            raise InvalidModel("layout must be 0 or 1")

    @property
    def ways(self) -> int:
        return len(_RUNS_BACKWARDS[self.direction])

    def functions(self, *defaults: str) -> list[list[Activation]]:
        """The activations of each direction. Those that take an alpha or a beta use them up in order."""
        count = len(defaults)
        names = self.activations or defaults * self.ways
        if len(names) not in (count * self.ways, count * 2):
            raise InvalidModel(f"it needs {count * self.ways} activations, but has {len(names)}")
        supplies = iter(self.activation_alpha or ()), iter(self.activation_beta or ())
        bound: list[Activation] = []
        for name in names[: count * self.ways]:
            if name.lower() not in _ACTIVATIONS:
                raise InvalidModel(f"'{name}' is no activation of a recurrent op")
            function, fallbacks = _ACTIVATIONS[name.lower()]
            given = {key: next(s, f) for key, s, f in zip(("alpha", "beta"), supplies, fallbacks)}
            if None in given.values():
                raise InvalidModel(f"{name} needs an alpha and a beta")
            bound.append(functools.partial(function, **given))
        return [bound[way * count : (way + 1) * count] for way in range(self.ways)]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else ops.clip(x, -self.clip, self.clip)

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return [ops.narrow(x, -1, k * self.hidden_size, self.hidden_size) for k in range(count)]

    def biases(self, b: Tensor, gates: int) -> tuple[Tensor, Tensor]:
        """The input's and the recurrence's, each [directions, gates * hidden]."""
        width = gates * self.hidden_size
        b = ops.with_shape(b, [self.ways, 2 * width]).widen()
        return ops.narrow(b, 1, 0, width), ops.narrow(b, 1, width, width)

    def total_bias(self, b: Tensor | None, gates: int) -> Tensor | None:
        if b is None:
            return None
        of_input, of_state = self.biases(b, gates)
        return of_input + of_state

    def run(
        self,
        x: Tensor,
        project: Product,
        bias: Tensor | None,
        cell: Cell,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """Y and each last state. The input of all steps is projected at once, and one loop runs both directions."""
        if x.rank != 3:
            raise InvalidModel(f"X must have rank 3, but is {x}")
        x, ways, count = self.swapped(x.widen()), self.ways, len(initial)
        steps, batch, width = x.shape
        projected = [project(way, x.reshape([steps * batch, width])) for way in range(ways)]
        projected = [p if bias is None else p + bias[way] for way, p in enumerate(projected)]
        projected = [p.reshape([steps, batch, p.shape[1]]) for p in projected]
        starts = [self.start(state, batch, x.dtype) for state in initial]
        ends = None if lengths is None else ops.with_shape(lengths, [batch]).to(ops.I64)[:, None]
        if ends is not None:
            require_within(ends, 0, steps + 1, "a sequence's length is out of range")

        def step(i: Size, carried: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            following, rows = [], []
            for way, backwards in enumerate(_RUNS_BACKWARDS[self.direction]):
                old = list(carried[way * count : (way + 1) * count])
                t = steps - 1 - i if backwards else i
                new = cell(way, projected[way][t], old)
                h = new[0]
                if ends is not None:
                    live = ends > t
                    h, new = ops.where(live, h, 0), [ops.where(live, a, b) for a, b in zip(new, old)]
                following += new
                rows.append(h)
            return following, rows

        first = [start[way] for way in range(ways) for start in starts]
        is_unrolled = (
            isinstance(steps, int) and 0 < steps <= MOST_UNROLLED and _is_differentiated(step, first)
        )
        carried, y = (collect_unrolled if is_unrolled else collect)(steps, step, first, ways)
        y = [ops.flip(rows, 0) if back else rows for rows, back in zip(y, _RUNS_BACKWARDS[self.direction])]
        last = [carried[k::count] for k in range(count)]
        if ends is not None:  # as onnxruntime has it
            last = [[ops.where(ends > 0, state, 0) for state in states] for states in last]
        whole = ops.stack(y, 1)
        return [
            ops.moveaxis(whole, 2, 0) if self.layout else whole,
            *(ops.stack(states, self.layout) for states in last),
        ]

    def swapped(self, x: Tensor) -> Tensor:
        """Between the model's layout and the one in which the batch is the second axis."""
        return ops.moveaxis(x, 0, 1) if self.layout else x

    def start(self, state: Tensor | None, batch: Size, dtype: DType) -> Tensor:
        shape = [self.ways, batch, self.hidden_size]
        if state is None:
            return ops.full(shape, 0, dtype)
        return ops.with_shape(self.swapped(state), shape).to(dtype)


def _is_differentiated(step: TimeStep, state: list[Tensor]) -> bool:
    with scope():
        return ops.is_differentiated(step(0, state)[0])


def collect_unrolled(steps: Size, step: TimeStep, state: list[Tensor], _outputs: int) -> Collected:
    """A gradient needs every step's values."""
    collected = []
    for i in range(steps):  # type: ignore[arg-type]
        state, rows = step(i, state)
        collected.append(rows)
    return state, [ops.stack(column) for column in zip(*collected)]


@ops.spellable
def collect(steps: Size, step: TimeStep, state: list[Tensor], outputs: int) -> Collected:
    """The last state, and each output's rows, which are like the first tensor of the state."""
    return collect_by_pages(steps, step, state, outputs)


def collect_by_pages(steps: Size, step: TimeStep, state: list[Tensor], outputs: int) -> Collected:
    """Back ends copy a carried tensor whenever it is written to, so rows are gathered a page at a time."""

    def blanks(rows: Size) -> list[Tensor]:
        return [ops.full([rows, *state[0].shape], 0, state[0].dtype)] * outputs

    if steps == 0:
        return state, blanks(0)
    page = min(_PAGE, steps + 1) if isinstance(steps, int) else 2 * _PAGE
    pages = steps // page + 1

    def fill(first: Size, start: Sequence[Tensor]) -> list[Tensor]:
        def fill_row(j: Size, *now: Tensor) -> list[Tensor]:
            following, rows = step(first + j, now[outputs:])
            return [*(ops.update_slice(y, row[None], 0, j) for y, row in zip(now, rows)), *following]

        return ops.for_loop(ops.minimum(steps - first, page), fill_row, [*blanks(page), *start])

    def fill_page(k: Size, *carried: Tensor) -> list[Tensor]:
        done = fill(k * page, carried[outputs:])
        filled = (ops.update_slice(y, rows, 0, k * page) for y, rows in zip(carried[:outputs], done))
        return [*filled, *done[outputs:]]

    last = ops.for_loop(pages, fill_page, [*blanks(pages * page), *state])
    return last[outputs:], [ops.narrow(y, 0, 0, steps) for y in last[:outputs]]


def long_short_term_memory(
    how: Recurrence,
    x: Tensor,
    times_w: Product,
    times_r: Product,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """Y, Y_h and Y_c, in the type that X is computed in. `times_r` is traced inside the loop."""
    functions = how.functions("Sigmoid", "Tanh", "Tanh")
    peepholes = None
    if p is not None:
        p = ops.with_shape(p, [how.ways, 3 * how.hidden_size]).widen()
        peepholes = [how.gates(p[way], 3) for way in range(how.ways)]

    def cell(way: int, projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        (hidden, memory), (f, g, h) = state, functions[way]
        sums = how.gates(projected + times_r(way, hidden), 4)

        def gate(k: int, seen: Tensor) -> Tensor:
            return f(how.clipped(sums[k] if peepholes is None else sums[k] + peepholes[way][k] * seen))

        admit = gate(0, memory)
        retain = 1 - admit if input_forget else gate(2, memory)
        memory = retain * memory + admit * g(how.clipped(sums[3]))
        return [gate(1, memory) * h(memory), memory]

    return how.run(x, times_w, how.total_bias(b, 4), cell, sequence_lens, [initial_h, initial_c])
