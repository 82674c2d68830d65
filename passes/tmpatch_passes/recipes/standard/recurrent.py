"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe

# How many of alpha and beta each takes.
_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1,
                "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}  # fmt: skip


@recipe("RNN GRU LSTM")
def recurrent(d: Draw) -> None:
    dtype = d.dtype()
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    steps, batch, width, hidden = d.integers(4, 1, 3)
    direction = d.pick(None, "forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    # Only onnx.reference has the batch-first layout, and it lacks most of the options.
    layout = d.pick(None, None, 0, 1) if d.has("layout") else None
    rare = 0 if layout else 0.3

    def tensor(*shape: int) -> np.ndarray:
        return d.values(shape, dtype, -1, 1)

    state = [batch, ways, hidden] if layout else [ways, batch, hidden]
    operands = [
        tensor(batch, steps, width) if layout else tensor(steps, batch, width),
        tensor(ways, gates * hidden, width),
        tensor(ways, gates * hidden, hidden),
        d.maybe(tensor(ways, 2 * gates * hidden)),
        d.maybe(d.values([batch], np.int32, 1, steps), rare),
        d.maybe(tensor(*state)),
    ]
    if d.op == "LSTM":
        operands += [d.maybe(tensor(*state)), d.maybe(tensor(ways, 3 * hidden), 0.3)]
    named: dict[str, Any] = {}
    if d.chance(rare):
        names = [d.pick(*_ACTIVATIONS) for _ in range(functions * ways)]
        if d.op == "RNN":  # onnxruntime gives each direction its own alpha and beta, used or not.
            names = names[:1] * ways
        named["activations"] = names
        named["activation_alpha"] = [d.pick(0.25, 0.5) for name in names if _ACTIVATIONS[name]] or None
        named["activation_beta"] = [d.pick(0.25, 0.75) for name in names if _ACTIVATIONS[name] == 2] or None
    outputs = [d.chance(0.7) for _ in range(3 if d.op == "LSTM" else 2)]
    outputs[1] |= not any(outputs) or d.version == 1
    d.results(
        *operands,
        outputs=outputs,
        hidden_size=hidden,
        direction=direction,
        layout=layout,
        clip=d.maybe(0.5, rare),
        input_forget=d.maybe(1, rare),
        linear_before_reset=d.flag(),
        output_sequence=int(outputs[0]),
        **named,
    )
