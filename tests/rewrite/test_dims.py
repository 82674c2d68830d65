"""Formulas over dims simplify without changing their value."""

import math
import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tmpatch import InvalidModel
from tmpatch.ir import dim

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
