"""If, Loop and Scan."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe, type_code
from tmpatch_passes.recipes.lib.bodies import number, step


@recipe("If", widen=False)
def if_(d: Draw) -> None:
    shape, dtype = d.shape(0, 3), number(d)
    x, y = d.input(d.values(shape, dtype)), d.input(d.values(shape, dtype))
    count = d.integer(1, 2)
    types = [(dtype, shape)] * count

    def condition() -> Value:
        return d.parameter(d.values(d.pick([], [1]), bool))

    def leaf() -> list[Value]:
        return [
            d.pick(
                lambda: step(d, x, y),
                lambda: d.node(x, op="Identity"),
                lambda: d.node(d.constant(d.values(shape, dtype)), op="Identity"),
            )()
            for _ in types
        ]

    def nested() -> list[Value]:
        return d.results(
            condition(),
            outputs=count,
            then_branch=d.body(leaf, [], types),
            else_branch=d.body(leaf, [], types),
        )

    if d.version >= 11 and shape and d.chance(0.25):  # The branches' shapes may differ.
        other = d.body(
            lambda: [d.node(x, y, op="Concat", axis=0) for _ in types],
            [],
            [(dtype, [2 * shape[0], *shape[1:]])] * count,
        )
    else:
        other = d.body(d.pick(leaf, leaf, nested), [], types)
    d.results(condition(), outputs=count, then_branch=d.body(leaf, [], types), else_branch=other)


@recipe("Loop", widen=False)
def loop(d: Draw) -> None:
    shape, dtype = d.shape(0, 3, empty=False), number(d)
    outer = d.input(d.values(shape, dtype, -2, 2))
    stops = d.opset >= 9 and d.chance(0.6)
    grows = bool(shape) and d.opset >= 11 and d.chance(0.2)
    scans = 0 if grows else d.integer(0, 2)
    start = d.maybe(np.array(scans > 0 or d.chance(0.85)), 1 if stops else 0.5)
    trips = d.maybe(np.array(d.integer(1 if scans else 0, 4)), 0.6 if stops else 1)

    def build(i: Value, going: Value, state: Value) -> list[Value]:
        going = d.node(i, d.constant(d.integer(0, 3)), op="Less") if stops else d.node(going, op="Identity")
        state = d.node(state, outer, op="Concat", axis=0) if grows else step(d, state, outer)
        if d.opset >= 7 and d.chance(0.4):
            state = d.node(state, d.node(i, op="Cast", to=type_code(dtype)), op="Add")
        return [going, state, *(d.node(value, op="Identity") for value in (state, i)[:scans])]

    carried: list[Any] = [(bool, []), (dtype, [None, *shape[1:]] if grows else shape)]
    body = d.body(build, [(np.int64, []), *carried], [*carried, *[(dtype, shape), (np.int64, [])][:scans]])
    d.results(None, None, d.values(shape, dtype), M=trips, cond=start, outputs=1 + scans, body=body)


@recipe("Scan", widen=False)
def scan(d: Draw) -> None:
    shape, dtype = d.shape(0, 2, empty=False), number(d)
    steps, inputs, outputs = d.integer(1, 4), d.integer(1, 2), d.integer(0, 2)

    def build(state: Value, *items: Value) -> list[Value]:
        for item in items:
            state = step(d, state, item)
        return [state, *(step(d, state, items[0]) for _ in range(outputs))]

    body = d.body(build, [(dtype, shape)] * (1 + inputs), [(dtype, shape)] * (1 + outputs))
    directions = d.maybe(d.integers(inputs, 0, 1))
    if d.version == 8:
        batch = d.integer(1, 2)
        # What follows a short sequence in a scan output is undefined.
        lengths = d.maybe(d.values([batch], np.int64, steps if outputs else 1, steps))
        scanned = [d.values([batch, steps, *shape], dtype) for _ in range(inputs)]
        d.results(
            lengths,
            d.values([batch, *shape], dtype),
            *scanned,
            outputs=1 + outputs,
            body=body,
            num_scan_inputs=inputs,
            directions=directions,
        )
        return
    axes = d.maybe([d.axis(len(shape) + 1) for _ in range(inputs)])
    scanned = [np.moveaxis(d.values([steps, *shape], dtype), 0, axis).copy() for axis in axes or [0] * inputs]
    d.results(
        d.values(shape, dtype),
        *scanned,
        outputs=1 + outputs,
        body=body,
        num_scan_inputs=inputs,
        scan_input_axes=axes,
        scan_input_directions=directions,
        scan_output_directions=d.maybe(d.integers(outputs, 0, 1)) or None,
        scan_output_axes=d.maybe([d.axis(len(shape) + 1) for _ in range(outputs)]) or None,
    )
