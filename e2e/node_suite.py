"""ONNX's own node tests, out of the installed onnx package.

A core case has plain tensors at its boundary and one right answer. Only those have `feeds`.
"""

import warnings

import numpy as np
import onnx
from onnx import TensorProto

from tmpatch.run.compare import DEFAULT_TOLERANCE, Tolerance
from tmpatch.run.inputs import runtime_inputs
from tmpatch.run.trial import Case

PLAIN_TYPES = {
    *(TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE),
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_deterministic(node, feeds):
    if node.op_type == "Dropout":
        _, ratio, training = (feeds.get(name) for name in [*node.input, "", ""][:3])
        return not training or ratio == 0
    return not node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "ImageDecoder"))


def as_case(test):
    graph = test.model.graph
    if any(value.type.tensor_type.elem_type not in PLAIN_TYPES for value in [*graph.input, *graph.output]):
        return Case(test.name, test.model)
    inputs, outputs = test.data_sets[0]
    feeds = {value.name: as_array(given) for value, given in zip(runtime_inputs(test.model), inputs)}
    if not all(is_deterministic(node, feeds) for node in graph.node):
        return Case(test.name, test.model)
    tolerance = Tolerance(max(test.rtol, DEFAULT_TOLERANCE.rtol), max(test.atol, DEFAULT_TOLERANCE.atol))
    return Case(test.name, test.model, feeds, [as_array(output) for output in outputs], tolerance)


def collect_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    # An expanded case is its twin with the op replaced by ONNX's function body, so it tests no new op.
    return {test.name: as_case(test) for test in tests if "_expanded" not in test.name}
