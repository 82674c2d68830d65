"""Forms that torch-mlir's own pipeline gets right, and that IREE once got wrong."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import assert_all_match, make_case
from e2e.node_suite import collect_cases
from e2e.nodes import case, floats

pytest.importorskip("iree.compiler")


def test_a_loop_whose_state_has_many_sizes_ends():
    assert_all_match([collect_cases()["test_loop11"]], to="iree")


def test_operands_that_only_a_run_shows():
    x = floats(2, 3, 4)
    values = np.float32([2, 5])
    cases = [
        case("Reshape", x, np.int64([2, -1, 2]), expected=x.reshape(2, -1, 2)),
        case("OneHot", np.int64([1, 0]), np.float32(2), values, expected=np.float32([[2, 5], [5, 2]])),
        case("ReverseSequence", x[..., 0], np.int64([2, 1, 2]), time_axis=0, batch_axis=1),
    ]
    assert_all_match(cases, to="iree")


@pytest.mark.parametrize("to", [None, "iree"])
def test_two_dynamic_dims_stretch_to_a_constant(to):
    w, dims = floats(3, 1, 3), {0: ["a", 5, "b"]}
    samples = [floats(*shape) for shape in [(3, 5, 3), (1, 5, 3), (1, 5, 1)]]
    cases = [case("Mul", x, w, constants=[1], dynamic=dims, expected=x * w) for x in samples]
    assert_all_match(cases, to=to)


@pytest.mark.parametrize("to", [None, "iree"])
def test_a_window_with_one_place_that_leaves_a_row_over(to):
    x, options = floats(2, 2, 4, 9), {"kernel_shape": [3, 3], "strides": [2, 2]}
    dynamic = {"dynamic": {0: ["n", 2, 4, "w"]}, **options}
    cases = [
        *(case(op, x, **dynamic) for op in ("AveragePool", "MaxPool", "LpPool")),
        case("Conv", x, floats(3, 2, 3, 3), **dynamic),
        case("Conv", floats(1, 2, 2, 2), floats(3, 2, 3, 3), pads=[1] * 4, **options),
    ]
    assert_all_match(cases, to=to)


@pytest.mark.parametrize("to", [None, "iree"])
def test_integer_powers_of_negative_floats(to):
    x = np.float16([-np.inf, -np.inf, -0.0, -2, -1, -1])
    exponent = np.int64([2, 3, -1, 3, 2**40, 2**40 + 1])
    expected = np.float16([np.inf, -np.inf, -np.inf, -8, 1, -1])
    assert_all_match([case("Pow", x, exponent, expected=expected)], to=to)


@pytest.mark.parametrize("to", [None, "iree"])
def test_tanh_in_float64(to):
    x = np.float64([-30, -1, -1e-3, 0, 0.5, 4, np.nan])
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert_all_match([case("Gelu", x, approximate="tanh", expected=expected)], to=to)


def test_a_module_of_irees_bindings_gets_advice():
    from iree.compiler import ir as iree_ir

    with pytest.raises(tmpatch.TmpatchError, match="Copy it over"):
        tmpatch.apply(iree_ir.Module.parse("module {}", iree_ir.Context()))


def test_a_negated_slice_that_is_joined_to_another():
    text = """g (float[2,{0}] x) => (y) {{
        a, b = Split<axis=1, num_outputs=2>(x) n = Neg({1}) y = Concat<axis=1>(n, {2}) }}"""
    cases = [
        make_case(text.format(4, "a", "b"), opset=18),
        make_case(text.format("N", "b", "a"), opset=18, dims={"N": 5}),
    ]
    assert_all_match(cases, to="iree")
