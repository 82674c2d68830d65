"""Each builder op, on every type and on static and dynamic shapes, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import tmpatch
from e2e.harness import assert_all_match, make_case
from tmpatch import ops

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def check(formulas, argument_sets, to=None):
    """`formulas` are (builder function, NumPy function). Each set of arrays gives one model with them all."""

    @tmpatch.rule("Formulas", 1, domain="test")
    def build_all(*tensors):
        return [build(*tensors) for build, _ in formulas]

    cases = []
    for arrays, shapes in argument_sets:
        feeds = {f"x{i}": array for i, array in enumerate(arrays)}
        results = [f"y{i}" for i in range(len(formulas))]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), shape or array.shape
            )
            for (name, array), shape in zip(feeds.items(), shapes or [None] * len(arrays))
        ]
        node = helper.make_node("Formulas", feeds, results, domain="test")
        graph = helper.make_graph(
            [node], "main", inputs, [helper.make_empty_tensor_value_info(y) for y in results]
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("test", 1)]
        )
        with np.errstate(all="ignore"):
            expected = [np.asarray(reference(*arrays)) for _, reference in formulas]
        cases.append(make_case(model, feeds, expected=expected, name=f"{arrays[0].dtype} {shapes}"))
    assert_all_match(cases, rules=[build_all], to=to)


def both(function):
    return function, function


def awkward(dtype):
    if dtype in FLOATS:
        return np.array([np.nan, np.inf, -np.inf, 0, 1.5, -2.5, 100], dtype)
    info = np.iinfo(dtype)
    return np.array([info.min, info.max, info.max // 2 + 2, info.max - 1, 1, 3, 7], dtype)


def all_pairs(dtypes):
    return [([awkward(dtype)[:, None], awkward(dtype)], None) for dtype in dtypes]


def test_arithmetic_and_comparison():
    formulas = [
        *map(
            both,
            [
                lambda a, b: a + b,
                lambda a, b: a - b,
                lambda a, b: a * b,
                lambda a, b: -a,
                lambda a, b: abs(a),
            ],
        ),
        *map(both, [lambda a, b: a < b, lambda a, b: a <= b, lambda a, b: a > b, lambda a, b: a >= b]),
        (ops.equal, np.equal),
        (lambda a, b: ops.equal(a, a), lambda a, b: a == a),
        (ops.maximum, np.maximum),
        (ops.minimum, np.minimum),
        (lambda a, b: ops.where(a < b, a, 1), lambda a, b: np.where(a < b, a, np.ones_like(a))),
    ]
    check(formulas, all_pairs(FLOATS + INTEGERS))


def test_integer_division_and_bits():
    def nonzero(b):
        return np.where(b == 0, np.ones_like(b), b)

    formulas = [
        (lambda a, b: a // ops.where(b, b, 1), lambda a, b: a // nonzero(b)),
        (lambda a, b: a % ops.where(b, b, 1), lambda a, b: a % nonzero(b)),
        (lambda a, b: a / ops.where(b, b, 1), lambda a, b: (a - np.fmod(a, nonzero(b))) // nonzero(b)),
        *map(both, [lambda a, b: a & b, lambda a, b: a | b, lambda a, b: a ^ b, lambda a, b: ~a]),
        *map(both, [lambda a, b: a << (b & 7), lambda a, b: a >> (b & 7)]),
    ]
    check(formulas, all_pairs(INTEGERS))


def test_casts():
    dtypes = [*FLOATS, *INTEGERS, np.bool_]
    formulas = [
        (lambda x, t=t: x.to(tmpatch.DType.from_numpy(np.dtype(t))), lambda x, t=t: x.astype(t))
        for t in dtypes
    ]
    samples = [awkward(t) if t in INTEGERS else np.array([0, 1, 2.5, 127]).astype(t) for t in dtypes]
    check(formulas, [([sample], None) for sample in samples])
    upper_halves = [
        (lambda x, t=t: (x * 2.0**t.bits).to(t), lambda x, t=t: (x * 2.0**t.bits).astype(t.numpy))
        for t in (ops.U8, ops.U16, ops.U32, ops.U64)
    ]
    check(upper_halves, [([np.array([0.25, 0.75], np.float32)], None)])


def test_reductions():
    def wide(x):
        return x.astype(np.float64) if x.dtype in FLOATS else x

    formulas = [
        (lambda x: x.sum([0, 2]), lambda x: wide(x).sum((0, 2)).astype(x.dtype)),
        (lambda x: x.sum(keepdims=True), lambda x: wide(x).sum(keepdims=True).astype(x.dtype)),
        (lambda x: ops.prod(x, 0), lambda x: wide(x).prod(0).astype(x.dtype)),
        (lambda x: x.max([1, 2]), lambda x: x.max((1, 2))),
        (lambda x: x.min(0, keepdims=True), lambda x: x.min(0, keepdims=True)),
        (lambda x: ops.argmax(x[1], 0), lambda x: wide(x)[1].argmax(0)),
        (lambda x: ops.argmin(x[1], 1, True), lambda x: wide(x)[1].argmin(1, keepdims=True)),
        (lambda x: ops.cumsum(x, 1), lambda x: wide(x).cumsum(1).astype(x.dtype)),
        (lambda x: x[1:] @ x[1, :, 1], lambda x: (wide(x)[1:] @ wide(x)[1, :, 1]).astype(x.dtype)),
        (lambda x: x[1:] @ x[1:], lambda x: (wide(x)[1:] @ wide(x)[1:]).astype(x.dtype)),
    ]
    samples = [
        np.concatenate([awkward(t), np.arange(20).astype(t)]).reshape(3, 3, 3) for t in FLOATS + INTEGERS
    ]
    check(formulas, [([x], shapes) for x in samples for shapes in (None, [["a", "b", "b"]])])


LAYOUT = [
    *map(
        both,
        [
            lambda x: x.reshape([-1, x.shape[2]]),
            lambda x: x.reshape([x.shape[1], 1, x.shape[0], 2, -1]),
            lambda x: x.reshape([x.shape[0], x.shape[1], 2, 1, x.shape[2] // 2]),
            lambda x: x.reshape([-1]),
            lambda x: x.transpose([2, 0, 1]),
            lambda x: x[0, 1, -1],
            lambda x: x[None, 1:, ::2, :-1],
            lambda x: x[..., ::-1],
            lambda x: x[:, 2:2],
            lambda x: x[:, 7:],
        ],
    ),
    (lambda x: ops.concat([x, x[:, :1]], 1), lambda x: np.concatenate([x, x[:, :1]], 1)),
    (
        lambda x: ops.pad(x, [(1, 0), (2, 1)], 1),
        lambda x: np.pad(x, [(0, 0), (1, 0), (2, 1)], constant_values=1),
    ),
    (lambda x: ops.broadcast_to(x[:, :1], [2, *x.shape]), lambda x: np.broadcast_to(x[:, :1], [2, *x.shape])),
    (lambda x: ops.take(x, ops.constant([[1, 0], [2, 2]]), 1), lambda x: x[:, [[1, 0], [2, 2]]]),
    (lambda x: ops.take(x, ops.constant([[1, 0], [1, 1]])), lambda x: x[[[1, 0], [1, 1]]]),
    (
        lambda x: ops.gather(x, [ops.arange(x.shape[0]), ops.constant([[2], [0]])]),
        lambda x: x[[0, 1], [[2], [0]]],
    ),
    (lambda x: ops.take_along_axis(x, ops.full([2, 3, 1], 2, ops.I64), 2), lambda x: x[..., 2:3]),
    (lambda x: ops.update_slice(x, x[:, 0][:, None], 1, 2), lambda x: x[:, [0, 1, 0]]),
    (lambda x: ops.full(x.shape, x.shape[1], x.dtype), lambda x: np.full_like(x, 3)),
    (lambda x: ops.constant([x.shape[0] * x.shape[1], 5, x.shape[2] // 3]), lambda x: np.array([6, 5, 1])),
]
SHAPES = [None, [["a", "b", "c"]], [["a", 3, 4]], [[2, "b", 4]]]


def test_layout():
    samples = [
        np.arange(200, 224).reshape(2, 3, 4).astype(t) for t in (np.float32, np.uint8, np.bool_, np.float16)
    ]
    check(LAYOUT, [([x], shapes) for x in samples for shapes in SHAPES])


def test_dynamic_dims_that_are_one_broadcast():
    a, b = np.arange(3.0).reshape(3, 1), np.arange(4.0).reshape(1, 4)
    shapes = [[["a", "b"], ["c", "d"]], [[3, "b"], ["c", 4]]]
    check([both(lambda a, b: a - b)], [([a, b], each) for each in shapes])


def collatz_steps(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


CONTROL = [
    (
        lambda x: ops.cond(x.sum() > 0, lambda: [x[1:]], lambda: [-x])[0],
        lambda x: x[1:] if x.sum() > 0 else -x,
    ),
    (
        lambda x: ops.for_loop(x.shape[0], lambda i, s: [s + x[i] * i], [x[0]])[0],
        lambda x: x[0] + x @ range(len(x)),
    ),
    (
        lambda x: ops.while_loop(
            lambda n, _: n > 1,
            lambda n, steps: [ops.where(n % 2 > 0, 3 * n + 1, n / 2), steps + 1],
            [ops.constant(6), ops.constant(0)],
        )[1],
        lambda x: collatz_steps(6),
    ),
]


def test_control_flow():
    growing = (lambda x: ops.for_loop(2, lambda i, s: [ops.concat([s, s])], [x])[0], lambda x: np.tile(x, 4))
    samples = [np.array([1, 2, 3]), np.array([-1, -2, -3])]
    check([*CONTROL, growing], [([x], shapes) for x in samples for shapes in (None, [["n"]])])


def test_a_size_chooses_between_floats():
    def by_length(x):
        return ops.where(ops.constant(x.shape[0]) > 1, ops.constant([0.25, np.inf]), -1.5)

    formula = by_length, lambda x: np.float32([0.25, np.inf] if len(x) > 1 else [-1.5, -1.5])
    check([formula], [([np.arange(length)], [["n"]]) for length in (1, 2)])


def test_iree_agrees():
    pytest.importorskip("iree.compiler")
    check(LAYOUT, [([np.arange(24, dtype=np.float32).reshape(2, 3, 4)], SHAPES[1])], "iree")
    check(CONTROL, [([np.array([1, 2, 3])], [["n"]])], "iree")
