"""LSTM and GRU as onnxruntime trains them: forwards only, with the default activations, and with no lengths."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tmpatch import InvalidModel, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.rnn import Collected, collect
from tmpatch_passes.lib.training import training_family

rules = training_family()

_PLAIN: dict[str, Any] = {"direction": "forward", "input_forget": 0, "layout": 0}


def _require_plain(attributes: dict[str, Any], activations: list[str], *absent: Tensor | None) -> None:
    named = attributes | {
        "activations": [name.lower() for name in attributes.get("activations", activations)]
    }
    allowed = _PLAIN | {"activations": activations}
    free = ("hidden_size", "linear_before_reset")
    if odd := [name for name, value in named.items() if name not in free and allowed.get(name) != value]:
        raise Unsupported(f"onnxruntime does not train it with this {odd[0]}; use tmpatch.training_step")
    if any(x is not None for x in absent):
        raise Unsupported(
            "onnxruntime does not train it with lengths or peepholes; use tmpatch.training_step"
        )


def _start(state: Tensor | None, rows: Tensor) -> Tensor:
    """As [batch, hidden]. `rows` is [steps, batch, hidden]."""
    return (
        ops.full(rows.shape[1:], 0, rows.dtype) if state is None else ops.with_shape(state[0], rows.shape[1:])
    )


def _before_each_step(rows: Tensor, state: Tensor | None) -> Tensor:
    return ops.narrow(ops.concat([_start(state, rows)[None], rows]), 0, 0, rows.shape[0])


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[-1] // count
    return [ops.narrow(x, -1, k * size, size) for k in range(count)]


def _products(x: Tensor, w: Tensor, r: Tensor, b: Tensor | None, previous: Tensor) -> list[Tensor]:
    """Of the input and of the state, each with its bias, at all steps."""
    products = [x @ w[0].transpose([1, 0]), previous @ r[0].transpose([1, 0])]
    return products if b is None else [y + bias for y, bias in zip(products, _parts(b[0], 2))]


@rules.rule("LSTMTraining", 1)
def lstm_training(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    """LSTM's results, and then each step's cell and gates."""
    _require_plain(attributes, ["sigmoid", "tanh", "tanh"], lengths, peepholes)
    results = ops.onnx(
        "LSTM", x, w, r, b, None, initial_h, initial_c, outputs=3, hidden_size=attributes.get("hidden_size")
    )
    hidden = results[0][:, 0]
    of_input, of_state = _products(x, w, r, b, _before_each_step(hidden, initial_h))
    *gates, candidate = _parts(of_input + of_state, 4)
    admit, _, retain, candidate = gates = [*map(ops.sigmoid, gates), ops.tanh(candidate)]

    def step(t: Size, state: Sequence[Tensor]) -> Collected:
        cell = retain[t] * state[0] + admit[t] * candidate[t]
        return [cell], [cell]

    (cells,) = collect(hidden.shape[0], step, [_start(initial_c, hidden)], 1)[1]
    return [*results, cells[:, None], ops.concat(gates, -1)[:, None]]


@rules.rule("LSTMGrad", 1)
def lstm_grad(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    hidden: Tensor | None = None,
    cells: Tensor | None = None,
    gates: Tensor | None = None,
    of_hidden: Tensor | None = None,
    of_last_h: Tensor | None = None,
    of_last_c: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    """Of X, W, R, B and the initial states. It is not given B, so it cannot be the derivative of LSTM's rule."""
    _require_plain(attributes, ["sigmoid", "tanh", "tanh"], lengths)
    if hidden is None or cells is None or gates is None:
        raise InvalidModel("it needs each step's hidden state, cell and gates")
    steps, batch, _ = x.shape
    hidden = ops.with_shape(hidden[:, 0], [steps, batch, r.shape[2]])
    cells, gates = (
        ops.with_shape(cells[:, 0], hidden.shape),
        ops.with_shape(gates[:, 0], [steps, batch, r.shape[1]]),
    )
    earlier_cells, recurrent = _before_each_step(cells, initial_c), r[0]

    def step(i: Size, state: Sequence[Tensor]) -> Collected:
        t = steps - 1 - i
        (admit, show, retain, candidate), squashed = _parts(gates[t], 4), ops.tanh(cells[t])
        of_h = state[0] if of_hidden is None else state[0] + ops.with_shape(of_hidden[t][0], state[0].shape)
        of_c = state[1] + of_h * show * (1 - squashed * squashed)
        of_sums = [
            of_c * candidate * admit * (1 - admit),
            of_h * squashed * show * (1 - show),
            of_c * earlier_cells[t] * retain * (1 - retain),
            of_c * admit * (1 - candidate * candidate),
        ]
        return [ops.concat(of_sums, -1) @ recurrent, of_c * retain], of_sums

    first, rows = collect(steps, step, [_start(of_last_h, hidden), _start(of_last_c, hidden)], 4)
    previous, biases = _before_each_step(hidden, initial_h), ops.full([1, 2 * r.shape[1]], 0, x.dtype)
    of_sums = ops.flip(ops.concat(rows, -1), 0)
    gradients = ops.backward(
        functools.partial(_products, previous=previous), [x, w, r, biases], of_sums, of_sums
    )
    return [*gradients, *(state[None] for state in first)]


@rules.rule("GRUTraining", 1)
def gru_training(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    """GRU's results, and then each step's gates."""
    _require_plain(attributes, ["sigmoid", "tanh"], lengths)
    results = ops.onnx("GRU", x, w, r, b, None, initial_h, outputs=2, **attributes)
    previous = _before_each_step(results[0][:, 0], initial_h)
    of_input, of_state = (_parts(each, 3) for each in _products(x, w, r, b, previous))
    update, reset = (ops.sigmoid(u + v) for u, v in zip(of_input[:2], of_state))
    if attributes.get("linear_before_reset"):
        recalled = reset * of_state[2]
    else:
        recalled = _parts(_products(x, w, r, b, reset * previous)[1], 3)[2]
    return [*results, ops.concat([update, reset, ops.tanh(of_input[2] + recalled)], -1)[:, None]]


@rules.rule("GRUGrad", 1)
def gru_grad(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    _hidden: Tensor | None = None,
    _gates: Tensor | None = None,
    of_hidden: Tensor | None = None,
    of_last_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    """Of X, W, R, B and the initial state."""
    _require_plain(attributes, ["sigmoid", "tanh"], lengths)

    def gru(x: Tensor, w: Tensor, r: Tensor, b: Tensor, state: Tensor) -> Any:
        return ops.onnx("GRU", x, w, r, b, None, state, outputs=2, **attributes)

    b = ops.full([1, 2 * r.shape[1]], 0, x.dtype) if b is None else b
    state = ops.full([1, x.shape[1], r.shape[2]], 0, x.dtype) if initial_h is None else initial_h
    return ops.backward(gru, [x, w, r, b, state], of_hidden, of_last_h)
