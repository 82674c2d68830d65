"""ONNX's own node tests, out of the installed onnx package.

A core case has plain tensors at its boundary and one right answer. Only those have `feeds`.
Each is held to its own tolerance, unless `LOOSER` has it, but float16 and bfloat16 to no less than 4 units in the
last place.
"""

import warnings
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto

from tmpatch.testing.compare import DEFAULT_TOLERANCE, Tolerance
from tmpatch.testing.inputs import runtime_inputs
from tmpatch.testing.trial import Case

PLAIN_TYPES = {
    *(TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE),
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}


LOOSER = {
    "test_dft_inverse": "where the answer is 0, it expects the rounding error of its input, 2e-7",
    "test_dft_inverse_opset19": "the same",
    "test_mish": "stock's softplus is log(1 + exp(x)), which loses digits far below 0",
}
"""The cases that pass only with the `atol` of `tmpatch verify`, 1e-5, and why."""
LOOSER_ON_SOME_CPUS = {"test_mish"}
"""Its expected values come from NumPy, whose last digits depend on the CPU."""


def is_looser(name):
    return any(fnmatch(name, pattern) for pattern in LOOSER)


def as_array(value):
    if value is None or isinstance(value, list):
        return value and [as_array(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_deterministic(node, feeds):
    if node.op_type == "Dropout":
        _, ratio, training = (feeds.get(name) for name in [*node.input, "", ""][:3])
        return not training or ratio == 0
    return not node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "ImageDecoder"))


def with_data(test):
    """The case with its inputs and outputs."""
    inputs, outputs = test.data_sets[0]
    feeds = {value.name: as_array(given) for value, given in zip(runtime_inputs(test.model), inputs)}
    tolerance = Tolerance(test.rtol, DEFAULT_TOLERANCE.atol if is_looser(test.name) else test.atol)
    return Case(test.name, test.model, feeds, [as_array(output) for output in outputs], tolerance)


def as_case(test):
    graph = test.model.graph
    if all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in [*graph.input, *graph.output]):
        case = with_data(test)
        if all(is_deterministic(node, case.feeds) for node in graph.node):
            return case
    return Case(test.name, test.model)


@cache
def collect_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    # An expanded case is its twin with the op replaced by ONNX's function body, so it tests no new op.
    return {test.name: test for test in tests if "_expanded" not in test.name}


def collect_cases():
    return {name: as_case(test) for name, test in collect_tests().items()}


def made_static(case):
    """The case as an accelerator gets it: dims are pinned, and short operands other than the data are constants."""
    model, feeds = onnx.ModelProto(), dict(case.feeds)
    model.CopyFrom(case.model)
    graph = model.graph
    has_data = not graph.node[0].op_type.endswith(("ConstantOfShape", "Range", "Window"))
    for position, value in enumerate(runtime_inputs(model)):
        array = feeds[value.name]
        if array.ndim < 2 and array.size <= 8 and (position or not has_data):
            graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
            graph.input.remove(value)
        else:
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, array.shape))
    return replace(case, model=model, feeds=feeds)
