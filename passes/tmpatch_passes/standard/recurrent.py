"""RNN, GRU and LSTM. `output_sequence`, before opset 7, only says whether Y may be left out."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.rnn import Product, Recurrence, long_short_term_memory

rules = RuleSet(
    "decompose-onnx-recurrent", "RNN, GRU and LSTM, as one product for the whole input and a loop"
)


def _hidden_size(declared: int | None, w: Tensor, r: Tensor) -> Size:
    if w.rank != 3 or r.rank != 3:
        raise InvalidModel(f"W and R must have rank 3, but are {w} and {r}")
    return r.shape[2] if declared is None else declared


def _per_direction(how: Recurrence, weights: Tensor, gates: int, width: Size) -> list[Tensor]:
    """Matrices of [width, gates * hidden], transposed here so that the loop does not do it."""
    weights = ops.with_shape(weights, [how.ways, gates * how.hidden_size, width]).widen()
    return [weights[way].transpose([1, 0]) for way in range(how.ways)]


def _product(matrices: list[Tensor]) -> Product:
    return lambda way, x: x @ matrices[way]


@rules.rule("RNN", (1, 7, 14, 22))
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    hidden_size: int | None,
    direction: str,
    layout: int = 0,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    output_sequence: int = 0,
) -> list[Tensor]:
    size = _hidden_size(hidden_size, w, r)
    how = Recurrence(size, direction, layout, activations, activation_alpha, activation_beta, clip)
    functions, recurrent = how.functions("Tanh"), _per_direction(how, r, 1, size)

    def cell(way: int, projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [functions[way][0](how.clipped(projected + state[0] @ recurrent[way]))]

    times_w = _product(_per_direction(how, w, 1, w.shape[2]))
    return how.run(x, times_w, how.total_bias(b, 1), cell, sequence_lens, [initial_h])


@rules.rule("GRU", (1, 3, 7, 14, 22))
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    hidden_size: int | None,
    direction: str,
    layout: int = 0,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    size = _hidden_size(hidden_size, w, r)
    # The schema of opset 1 misspells its default.
    direction = "forward" if direction == "foward" else direction
    how = Recurrence(size, direction, layout, activations, activation_alpha, activation_beta, clip)
    functions, recurrent = how.functions("Sigmoid", "Tanh"), _per_direction(how, r, 3, size)
    for_gates = [ops.narrow(matrix, 1, 0, 2 * size) for matrix in recurrent]
    for_candidate = [how.gates(matrix, 3)[2] for matrix in recurrent]
    bias, inner_biases = how.total_bias(b, 3), None
    if b is not None and linear_before_reset:
        bias, of_state = how.biases(b, 3)
        inner_biases = [of_state[way] for way in range(how.ways)]

    def cell(way: int, projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        (hidden,), (f, g) = state, functions[way]
        fed = hidden @ (recurrent if linear_before_reset else for_gates)[way]
        fed = fed if inner_biases is None else fed + inner_biases[way]
        *inputs, candidate = how.gates(projected, 3)
        update, reset = (f(how.clipped(u + v)) for u, v in zip(inputs, how.gates(fed, 2)))
        recalled = (
            reset * how.gates(fed, 3)[2] if linear_before_reset else (reset * hidden) @ for_candidate[way]
        )
        return [(1 - update) * g(how.clipped(candidate + recalled)) + update * hidden]

    return how.run(x, _product(_per_direction(how, w, 3, w.shape[2])), bias, cell, sequence_lens, [initial_h])


@rules.rule("LSTM", (1, 7, 14, 22))
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    hidden_size: int | None,
    direction: str,
    layout: int = 0,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    input_forget: int,
    output_sequence: int = 0,
) -> list[Tensor]:
    size = _hidden_size(hidden_size, w, r)
    how = Recurrence(size, direction, layout, activations, activation_alpha, activation_beta, clip)
    times_w = _product(_per_direction(how, w, 4, w.shape[2]))
    times_r = _product(_per_direction(how, r, 4, size))
    return long_short_term_memory(
        how, x, times_w, times_r, b, sequence_lens, initial_h, initial_c, p, input_forget
    )
