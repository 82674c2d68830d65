"""Products of matrices, and the determinant."""

import numpy as np

from e2e.harness import assert_all_match, make_case, single_node
from e2e.nodes import case, drawn, floats
from e2e.values import f32


def test_drawn_forms():
    assert_all_match(drawn(["MatMul", "Gemm", "GroupedMatMul", "Einsum", "Det"], 3))


def test_products():
    a, b, halves = floats(2, 3), floats(3, 4), np.ones(5000, np.float16)
    gemm = "g (float[2,3] a, float[3,4] b) => (float[2,4] y) { y = Gemm<alpha=0.5>(a, b) }"
    assert_all_match(
        [
            make_case(gemm, {"a": a, "b": b}, expected=a @ b / 2),
            case("MatMul", a[None], floats(2, 3, 4), dynamic=True, expected=a @ floats(2, 3, 4)),
            case("MatMul", a[0], a[1], expected=a[0] @ a[1]),
            case("MatMul", floats(2, 0), floats(0, 3), expected=np.zeros((2, 3), np.float32)),
            case("MatMul", halves[None], halves[:, None], expected=np.float16([[5000]])),
            case("MatMul", halves, halves, expected=np.float16(5000)),
        ]
    )


def test_einsum_on_static_floats():
    equations = {
        "ij,jk->ki": [(2, 3), (3, 4)],
        "bihd,bjhd->bhij": [(2, 3, 1, 4), (2, 5, 1, 4)],
        "i,j->ij": [(2,), (3,)],
        "ij,k->i": [(2, 3), (4,)],
        "ij,ij->ji": [(2, 3), (1, 3)],
        "ijk->ki": [(2, 3, 4)],
        "ii->i": [(3, 3)],
        "ij,jk": [(2, 3), (3, 4)],
    }
    operands = {equation: [floats(*shape) for shape in shapes] for equation, shapes in equations.items()}
    assert_all_match(
        case("Einsum", *xs, equation=e, expected=np.einsum(e, *xs)) for e, xs in operands.items()
    )


def test_determinants_that_need_pivoting_or_are_zero():
    assert_all_match([case("Det", f32([[0, 1], [1, 0]], [[1, 2], [2, 4]]), expected=f32(-1, 0))])


def test_einsum_with_an_ellipsis_that_stands_for_no_axis():
    a, b = np.arange(12.0).reshape(2, 2, 3), np.array([1.0, -2, 3])
    model, feeds = single_node("Einsum", [a, b], equation="...ijk,...k->...ijk")
    assert_all_match([make_case(model, feeds, expected=a * b)])
