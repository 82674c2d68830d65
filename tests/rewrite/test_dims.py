"""Formulas over dims simplify without changing their value."""

import math
import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tmpatch import InvalidModel
from tmpatch.graph import dim, stretching

OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dim.minimum, min),
    "max": (dim.maximum, max),
    "less": (dim.less, operator.lt),
    "equal": (dim.equal, operator.eq),
    "floordiv": (operator.floordiv, operator.floordiv),
    "half": (lambda a, b: (a - b) // 2, lambda a, b: (a - b) // 2),
}
FORMULAS = st.recursive(
    st.sampled_from("abc") | st.integers(-4, 8),
    lambda inner: st.tuples(st.sampled_from(sorted(OPERATIONS)), inner, inner),
    max_leaves=8,
)


def compute(formula, names, side):
    if isinstance(formula, tuple):
        return OPERATIONS[formula[0]][side](*(compute(part, names, side) for part in formula[1:]))
    return names.get(formula, formula)


def value_of(size, values):
    def of_atom(atom):
        if atom.kind == "size":
            return values[atom.name]
        arguments = [value_of(argument, values) for argument in atom.args]
        if atom.kind == "broadcast":
            return arguments[1] if arguments[0] == 1 else arguments[0]
        return arguments[0] if atom.kind == "sum" else OPERATIONS[atom.kind][1](*arguments)

    if isinstance(size, int):
        return size
    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in size.terms.items())


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(FORMULAS, st.fixed_dictionaries(dict.fromkeys("abc", st.integers(0, 9))))
def test_value_and_bounds(formula, values):
    try:
        expected = compute(formula, values, 1)
        size = compute(formula, {name: dim.leaf("size", (), name=name) for name in values}, 0)
    except (ZeroDivisionError, InvalidModel):
        assume(False)
    low, high = dim.bounds(size)
    assert value_of(size, values) == expected
    assert low <= expected <= high


def test_a_split_and_merged_axis_is_provably_the_same():
    batch, length = dim.leaf("size", ()), dim.leaf("size", ())
    assert batch * length * 32 // (batch * 8) == length * 4
    assert (2 * length + 3) // 2 - 1 == length


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(FORMULAS, FORMULAS)
def test_broadcasting_holds_for_every_valid_size(first, second):
    names = dict.fromkeys("abc", dim.leaf("size", (), name="a"))
    try:
        a, b = (dim.as_axis(compute(formula, names, 0)) for formula in (first, second))
        pairs = [[compute(f, dict.fromkeys("abc", n), 1) for f in (first, second)] for n in range(8)]
        both = stretching.broadcast(a, b)
    except (ZeroDivisionError, InvalidModel):
        assume(False)
    for n, (x, y) in enumerate(pairs):
        if min(x, y) >= 0 and (x == y or 1 in (x, y)):
            expected = y if x == 1 else x
            assert value_of(both, {"a": n}) == expected
            assert x == expected or isinstance(a, int) or stretching.may_stretch(a, both)


def test_formulas_that_exporters_write_are_simplified():
    n = dim.leaf("size", ())
    assert -(-n // 2) == (n + 1) // 2
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4
    assert (n % 4 < 0, n % 4 < 4) == (False, True)
    assert stretching.broadcast(n, n - dim.maximum(n - 1, 0)) == n
    assert stretching.broadcast(dim.maximum(n - 1, 0) + 1, n) == n
    assert not stretching.may_stretch(dim.maximum(n - 3, 0), dim.as_axis(n - 3))


@pytest.mark.parametrize("mask", [0, 1, 2, 3, 5, 6, 12, 0b101101, -1, -2, -8])
def test_bitwise_ops_on_a_dynamic_size_are_those_on_a_static_one(mask):
    n = dim.leaf("size", (None, 0), name="n")
    for size in range(70):
        assert [value_of(f, {"n": size}) for f in (n & mask, mask & n, n | mask)] == [
            size & mask,
            size & mask,
            size | mask,
        ]
