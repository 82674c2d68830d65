"""Binary ops before opset 7."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, floats
from e2e.values import f32


def test_the_second_operand_starts_at_the_axis():
    a, b = np.abs(floats(2, 2, 2)) + 1, f32(1.5, 2)
    formulas = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": np.divide,
        "Pow": np.power,
        "Less": np.less,
        "Greater": np.greater,
    }
    logical = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal}
    assert_all_match(
        case(op, x, y, opset=1, broadcast=1, axis=1, expected=formula(x, y[:, None]))
        for table, x, y in [(formulas, a, b), (logical, a > 1.5, b > 1.5)]
        for op, formula in table.items()
    )


def test_without_an_axis_it_ends_at_the_last():
    a, b = floats(2, 3), floats(3)
    assert_all_match(
        [
            case("Sub", a, b, opset=6, broadcast=1, expected=a - b),
            case("Sub", a, f32([2]), opset=6, broadcast=1, expected=a - 2),
            case("Mul", a, a, opset=6, dynamic=True, expected=a * a),
        ]
    )
