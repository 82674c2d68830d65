"""Sequences and optionals inside a graph."""

from __future__ import annotations

import numpy as np
from onnx import helper

from tmpatch.testing import Draw, recipe, type_code
from tmpatch_passes.recipes.lib.bodies import number, step
from tmpatch_passes.recipes.lib.shapes import parts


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
        number(d)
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
        body = d.body(lambda a, b: [step(d, a, b)], [each, each if paired else (dtype, [])], [each])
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
    x = d.input(d.values(d.shape(0, 3), number(d)))
    if d.op != "OptionalGetElement" and d.chance(0.3):
        is_left_out = d.op != "Optional" and d.opset >= 18 and d.chance()
        kind = helper.make_tensor_type_proto(type_code(np.float32), [2])
        d.node(None if is_left_out else d.node(op="Optional", type=kind), op="OptionalHasElement")
        d.expect(False)
        return
    wrapped = d.node(x, op="Optional") if d.op == "Optional" or d.opset < 18 or d.chance() else x
    read = d.pick("OptionalGetElement", "OptionalHasElement") if d.op == "Optional" else d.op
    d.node(wrapped, op=read)
    d.expect(x.array if read == "OptionalGetElement" else True)
