"""On TOSA, 41 / 41 is 1 wherever its last bit can show."""

import numpy as np

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case

X = {"x": np.full((1, 1, 2, 2), 41, np.float32), "d": np.full((1, 1, 2, 2), 41, np.float32)}


def after_quotient(body):
    return f"g (float[1,1,2,2] x, float[1,1,2,2] d) => (float[] y) {{ q0 = Div(x, d) {body} }}"


def test_a_quotient_that_is_rounded_behind_any_op_is_exact():
    far = " ".join(f"q{i + 1} = Abs(q{i})" for i in range(20))
    bodies = [
        "s = Sum(q0, q0) y = Floor(s)",
        "p = MaxPool<kernel_shape = [2, 2]>(q0) y = Floor(p)",
        "p = AveragePool<kernel_shape = [2, 2]>(q0) y = Floor(p)",
        "m = MatMul(q0, x) y = Floor(m)",
        f"{far} y = Floor(q20)",
    ]
    assert_all_match([make_case(after_quotient(body), X) for body in bodies], to="tosa")


def test_any_other_quotient_is_one_op():
    module = tmpatch.import_onnx(as_model(after_quotient("y = Relu(q0)")), target="tosa")
    assert str(module).count("aten.div") == 1
