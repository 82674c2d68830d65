"""Sequences and optionals inside a graph."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused
from e2e.rules.standard.test_control_flow import cases, either_way, floats

BUILT = """g (int64 n, float[k,d] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
    none = SequenceEmpty()
    all = Loop(n, "", none) <body = b (int64 i, bool go, seq(float) s) => (bool more, seq(float) t) {
        more = Identity(go)  %s  t = SequenceInsert(s, item) }>
    y = ConcatFromSequence<%s>(all) }""".replace("seq(float)", "seq(float[])")
PREFIX = "at = Unsqueeze(i, zero)  end = Add(at, one)  item = Slice(x, zero, end)"
ROWS = {"n": np.array(4), "x": floats(4, 3)}

SPLITS = {
    "chunks by constant position": (
        """g (float[b,6] x) => (y) <int64 two = {2}, int64 first = {0}, int64 last = {-1}> {
        s = SplitToSequence<axis=-1>(x, two)  p = SequenceAt(s, first)  q = SequenceAt(s, last)  y = Mul(p, q) }""",
        {"x": floats(3, 6)},
    ),
    "halves of a dynamic axis": (
        """g (float[2,n] x) => (p, q) <int64 one = {1}, int64 two = {2}, int64 zero = {0}> {
        shape = Shape(x)  size = Gather(shape, one)  up = Add(size, one)  half = Div(up, two)
        s = SplitToSequence<axis=1>(x, half)  p = SequenceAt(s, zero)  q = SequenceAt(s, one) }""",
        *({"x": floats(2, n)} for n in (6, 5)),
    ),
    "unbind": (
        """g (float[2,n,3] x, int64 i) => (y, count) {
        s = SplitToSequence<axis=1, keepdims=0>(x)  y = SequenceAt(s, i)  count = SequenceLength(s) }""",
        {"x": floats(2, 4, 3), "i": np.array(-3)},
    ),
    "sizes at run time": (
        """g (float[n,2] x, int64[k] sizes, int32 i) => (y, z) {
        s = SplitToSequence(x, sizes)  y = SequenceAt(s, i)  t = SequenceErase(s, i)
        z = ConcatFromSequence<axis=0>(t) }""",
        {"x": floats(6, 2), "sizes": np.array([1, 0, 3, 2]), "i": np.array(2, np.int32)},
    ),
}

OTHERS = {
    "stacked in a loop": (BUILT % ("item = Gather(x, i)", "axis=1, new_axis=1"), ROWS),
    "ragged in a loop": (BUILT % (PREFIX, "axis=0"), ROWS),
    "insert at run time": (
        """g (float[1] a, float[2] b, float[3] c, int64 i) => (y) {
        s = SequenceConstruct(a, b)  t = SequenceInsert(s, c, i)  y = ConcatFromSequence<axis=0>(t) }""",
        *({"a": floats(1), "b": floats(2) + 2, "c": floats(3) + 4, "i": np.array(i)} for i in (-2, 1, 2)),
    ),
    "items of two ranks": (
        """g (float[2] a, float[3,2] b) => (y) <int64 i = {1}> {
        s = SequenceConstruct(a, b)  y = SequenceAt(s, i) }""",
        {"a": floats(2), "b": floats(3, 2)},
    ),
    "lengths that differ by branch": (
        """g (bool c, float[2] a, float[3] b) => (y, n) {
        s = If(c) <then_branch = t () => (p) { p = SequenceConstruct(a) },
                   else_branch = e () => (q) { q = SequenceConstruct(b, a) }>
        y = ConcatFromSequence<axis=0>(s)  n = SequenceLength(s) }""",
        *either_way(a=floats(2), b=floats(3) + 2),
    ),
    "map": (
        """g (float[n,2] x, float[2] z) => (y) <int64 two = {2}> {
        s = SplitToSequence(x, two)
        t = SequenceMap(s, z) <body = b (float[?,2] item, float[2] k) => (float[?,2] r) { r = Mul(item, k) }>
        y = ConcatFromSequence<axis=0>(t) }""",
        {"x": floats(5, 2), "z": floats(2)},
    ),
    "optional by branch": (
        """g (bool c, float[2] a) => (has, y) {
        o = If(c) <then_branch = t () => (optional(float[2]) p) { n = Neg(a)  p = Optional(n) },
                   else_branch = e () => (optional(float[2]) q) { q = Optional<type = float[2]>() }>
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t2 () => (u) { u = OptionalGetElement(o) },
                     else_branch = e2 () => (v) { v = Identity(a) }> }""",
        *either_way(a=floats(2)),
    ),
    "optional that a loop fills": (
        """g (int64 n, float[2] a) => (y) {
        none = Optional<type = float[2]>()
        o = Loop(n, "", none) <body = b (int64 i, bool go, optional(float[2]) s) => (more, optional(float[2]) t) {
            more = Identity(go)  has = OptionalHasElement(s)
            v = If(has) <then_branch = p () => (u) { old = OptionalGetElement(s)  u = Add(old, a) },
                         else_branch = q () => (w) { w = Neg(a) }>
            t = Optional(v) }>
        y = OptionalGetElement(o) }""",
        {"n": np.array(4), "a": floats(2)},
    ),
}


def test_splits():
    assert_all_match(cases(SPLITS))


def test_sequences_and_optionals():
    assert_all_match(cases(OTHERS))


def test_iree_agrees():
    pytest.importorskip("iree.compiler")
    assert_all_match(cases({"ragged": OTHERS["ragged in a loop"]}), to="iree")


def test_second_run_changes_nothing():
    for name, (model, *_) in (SPLITS | OTHERS).items():
        module = tmpatch.import_onnx(as_model(model))
        before = str(module)
        assert not tmpatch.apply(module).rewrites, name
        assert str(module) == before, name


def test_ir_does_not_grow_with_the_number_of_pieces():
    model = """g (float[%d] x, int64 i) => (y) <int64 two = {2}> {
        s = SplitToSequence(x, two)  t = SequenceErase(s, i)  y = ConcatFromSequence<axis=0>(t) }"""
    small, large = (str(tmpatch.import_onnx(as_model(model % n))).count("torch.aten") for n in (101, 10001))
    assert small == large


def test_refusals():
    pair = "g (float[2] a, float[3,2] b, int64 i) => (y) <int64 k = {2}> { s = SequenceConstruct(a, b)  %s }"
    assert_refused(pair % "y = SequenceAt(s, k)", "out of range")
    assert_refused(pair % "y = SequenceAt(s, i)", "one rank")
    assert_refused(pair % "y = SequenceErase(s)", "cannot return")
