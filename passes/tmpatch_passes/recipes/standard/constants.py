"""Ops that make a tensor from attributes and sizes alone."""

from __future__ import annotations

import numpy as np
from onnx import helper

from tmpatch.testing import FLOATS, Draw, recipe, type_code


@recipe("Constant", widen=False)
def constant(d: Draw) -> None:
    if d.has("value_int") and d.chance():
        name, value = d.pick(
            ("value_int", -(2**40)),
            ("value_ints", [3, -1, 2**40]),
            ("value_float", 0.1),
            ("value_floats", [0.5, -2.0]),
        )
        d.node(op=None, **{name: value})
    elif d.has("sparse_value") and d.chance(0.2):
        values, places = d.values([2], np.float32), np.array([[0, 1], [1, 2]])
        indices = d.tensor(places if d.chance() else places @ [3, 1])
        d.node(sparse_value=helper.make_sparse_tensor(d.tensor(values, "values"), indices, [2, 3]))
        d.expect(np.array([[0, values[0], 0], [0, 0, values[1]]], np.float32))
    else:
        d.node(value=d.tensor(d.awkward(d.sometimes_large(d.shape()), d.dtype("T"))))


@recipe("ConstantOfShape", widen=False)
def constant_of_shape(d: Draw) -> None:
    d.node(input=d.shape(), value=d.maybe(d.tensor(d.awkward([1], d.dtype("T2"))), 0.85))


@recipe("EyeLike", widen=False)
def eye_like(d: Draw) -> None:
    d.node(
        d.values(d.shape(2, 2), d.dtype()),
        dtype=d.maybe(type_code(d.dtype("T2"))),
        k=d.maybe(d.integer(-4, 4)),
    )


@recipe("Range")
def range_(d: Draw) -> None:
    dtype = d.dtype()
    delta = d.pick(1, 2, 3, -1, -2) * (d.pick(1, 0.25) if dtype in FLOATS else 1)
    start = d.integer(-5, 5) + (2**55 if dtype == np.int64 and d.chance(0.2) else 0)
    limit = start + d.integer(-2, 9) * (1 if delta > 0 else -1)
    d.node(
        start=np.array(start, dtype),
        limit=np.array(limit, dtype),
        delta=np.array(delta, dtype),
        stash_type=d.maybe(1),
    )
