"""Control flow, and sequences and optionals inside a graph."""

from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import Draw, Value, recipe, type_code
from tmpatch_passes.recipes.shapes import parts


def _number(d: Draw) -> Any:
    """A type that the arithmetic in the bodies has at this opset."""
    return d.pick(np.float32, np.float32, np.float64, *[np.int32, np.int64] * (d.opset >= 7))


def _step(d: Draw, a: Value, b: Value) -> Value:
    return d.node(a, b, op=d.pick("Add", "Sub", "Mul"))


@recipe("If", widen=False)
def if_(d: Draw) -> None:
    shape, dtype = d.shape(0, 3), _number(d)
    x, y = d.input(d.values(shape, dtype)), d.input(d.values(shape, dtype))
    count = d.integer(1, 2)
    types = [(dtype, shape)] * count

    def condition() -> Value:
        return d.parameter(d.values(d.pick([], [1]), bool))

    def leaf() -> list[Value]:
        return [
            d.pick(
                lambda: _step(d, x, y),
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
    shape, dtype = d.shape(0, 3, empty=False), _number(d)
    outer = d.input(d.values(shape, dtype, -2, 2))
    stops = d.opset >= 9 and d.chance(0.6)
    grows = bool(shape) and d.opset >= 11 and d.chance(0.2)
    scans = 0 if grows else d.integer(0, 2)
    start = d.maybe(np.array(scans > 0 or d.chance(0.85)), 1 if stops else 0.5)
    trips = d.maybe(np.array(d.integer(1 if scans else 0, 4)), 0.6 if stops else 1)

    def build(i: Value, going: Value, state: Value) -> list[Value]:
        going = d.node(i, d.constant(d.integer(0, 3)), op="Less") if stops else d.node(going, op="Identity")
        state = d.node(state, outer, op="Concat", axis=0) if grows else _step(d, state, outer)
        if d.opset >= 7 and d.chance(0.4):
            state = d.node(state, d.node(i, op="Cast", to=type_code(dtype)), op="Add")
        return [going, state, *(d.node(value, op="Identity") for value in (state, i)[:scans])]

    carried: list[Any] = [(bool, []), (dtype, [None, *shape[1:]] if grows else shape)]
    body = d.body(build, [(np.int64, []), *carried], [*carried, *[(dtype, shape), (np.int64, [])][:scans]])
    d.results(None, None, d.values(shape, dtype), M=trips, cond=start, outputs=1 + scans, body=body)


@recipe("Scan", widen=False)
def scan(d: Draw) -> None:
    shape, dtype = d.shape(0, 2, empty=False), _number(d)
    steps, inputs, outputs = d.integer(1, 4), d.integer(1, 2), d.integer(0, 2)

    def build(state: Value, *items: Value) -> list[Value]:
        for item in items:
            state = _step(d, state, item)
        return [state, *(_step(d, state, items[0]) for _ in range(outputs))]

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


@recipe(
    """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SplitToSequence""",
    widen=False,
)
def sequence(d: Draw) -> None:
    """Make a sequence, perhaps change it, and read it. The op under test takes its own place in that."""

    def choose(*ops: str | None) -> str | None:
        return d.op if d.op in ops else d.pick(*ops)

    def position(low: int, high: int) -> np.ndarray:
        return np.array(d.integer(low, high), d.pick(np.int32, np.int64))

    dtype = (
        _number(d)
        if d.op == "SequenceMap"
        else d.pick(np.float32, np.float32, np.float16, np.int64, np.int32, bool)
    )
    shape, length, ragged = d.shape(1, 3, empty=False), d.integer(2, 3), d.chance(0.4)
    axis = d.axis(len(shape))

    def item(size: int | None = None) -> np.ndarray:
        sized = list(shape)
        sized[axis] = size or (d.integer(1, 3) if ragged else shape[axis])
        return d.values(sized, dtype)

    source = choose("SequenceConstruct", "SequenceEmpty", "SplitToSequence")
    if source == "SequenceConstruct":
        items = d.node(*(item() for _ in range(length)), op=source)
    elif source == "SequenceEmpty":
        items = d.node(op=source, dtype=type_code(dtype))
        for _ in range(length):
            items = d.node(items, item(), op="SequenceInsert")
    elif d.op == source and d.chance(0.3):
        items = d.node(item(length), op=source, axis=axis, keepdims=d.flag())
        d.node(items, op="SequenceAt", position=position(-length, length - 1))
        return
    else:
        size = shape[axis] * length
        split = [n + 1 for n in parts(d, size - length, length)] if ragged else shape[axis]
        items = d.node(item(size), op=source, axis=axis, split=split)
    change = choose(None, "SequenceInsert", "SequenceErase", *["SequenceMap"] * (d.op == "SequenceMap"))
    if change == "SequenceInsert":
        items, length = (
            d.node(items, item(), op=change, position=d.maybe(position(-length, length))),
            length + 1,
        )
    elif change == "SequenceErase":
        items, length = d.node(items, op=change, position=d.maybe(position(-length, length - 1))), length - 1
    elif change == "SequenceMap":
        each, paired = (dtype, [None] * len(shape)), d.chance()
        body = d.body(lambda a, b: [_step(d, a, b)], [each, each if paired else (dtype, [])], [each])
        items = d.node(items, items if paired else d.values([], dtype), op=change, body=body)
    read = choose("SequenceAt", "SequenceLength", "ConcatFromSequence", "ConcatFromSequence")
    d.node(
        items,
        op=read,
        position=position(-length, length - 1),
        axis=axis,
        new_axis=None if ragged else d.flag(),
    )


@recipe("Optional OptionalGetElement OptionalHasElement", widen=False)
def optional(d: Draw) -> None:
    x = d.input(d.values(d.shape(0, 3), _number(d)))
    wrapped = d.node(x, op="Optional") if d.op == "Optional" or d.opset < 18 or d.chance() else x
    read = d.pick("OptionalGetElement", "OptionalHasElement") if d.op == "Optional" else d.op
    d.node(wrapped, op=read)
    d.expect(x.array if read == "OptionalGetElement" else True)
