"""The QOperator format. Each op is a float one between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tmpatch import MatchedNode, Unsupported, ops
from tmpatch_passes.targets.tosa.integer import nodes
from tmpatch_passes.targets.tosa.integer.nodes import FORMS, form
from tmpatch_passes.targets.tosa.integer.quantization import dequantized, quantized
from tmpatch_passes.targets.tosa.integer.values import Choice, Constant, Real, product


def _operands(*triples: Real | None) -> list[Real]:
    return [dequantized(*triples[start : start + 3]) for start in range(0, len(triples), 3)]  # type: ignore[arg-type]


def _result(node: MatchedNode, y: Real, scale: Real | None, zero: Real | None) -> Real:
    if scale is None or node.results[0].dtype.is_float:
        raise Unsupported("its result is not quantised")
    return quantized(y, scale, zero, node.results[0].dtype)


def _elementwise(node: MatchedNode, name: str, operands: list[Real]) -> Real:
    attributes = {"alpha": node.attributes.get("alpha", 0.01)} if name == "LeakyRelu" else {}
    y = nodes.tabulated(lambda *inputs: ops.onnx(name, *inputs, **attributes), operands, node.results[0])
    return y or FORMS[name](node, *operands)


def _padded(inputs: tuple[Real | None, ...], count: int) -> list[Real | None]:
    return [*inputs, *[None] * (count - len(inputs))]


@form("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu")
def elementwise(node: MatchedNode, *inputs: Real | None) -> Real:
    name = node.op.removeprefix("QLinear")
    *triples, scale, zero = _padded(inputs, 8 if name in ("Add", "Mul") else 5)
    return _result(node, _elementwise(node, name, _operands(*triples)), scale, zero)


@form("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean")
def pool(node: MatchedNode, *inputs: Real | None) -> Real:
    *triple, scale, zero = _padded(inputs, 5)
    return _result(node, FORMS[node.op.removeprefix("QLinear")](node, *_operands(*triple)), scale, zero)


@form("QLinearSoftmax")
def softmax(node: MatchedNode, *inputs: Real | None) -> Real:
    """onnxruntime counts only the whole steps of the result that fit into 1."""
    *triple, scale, zero = _padded(inputs, 5)
    y = nodes.softmax(node, *_operands(*triple))
    if isinstance(scale, Constant) and (step := np.float32(scale.values.item())) > 0:
        y = product(y, Constant(np.asarray(math.floor(1 / step) * float(step))))
    return _result(node, y, scale, zero)


@form("QLinearConcat")
def concat(node: MatchedNode, scale: Real, zero: Real, *triples: Real) -> Real:
    axis = node.results[0].axis(node.attributes["axis"])
    return _result(node, Choice(_operands(*triples), lambda *codes: ops.concat(codes, axis)), scale, zero)


@form("QLinearWhere")
def where(node: MatchedNode, _: None, *inputs: Real) -> Real:
    return _result(node, nodes.where(node, None, *_operands(*inputs[:6])), *inputs[6:])


def _product(
    node: MatchedNode,
    build: Callable[..., Real],
    inputs: tuple[Real | None, ...],
    axis: int,
    bias: Real | None,
) -> Real:
    """`axis` is that of the weights' channels. The bias is in steps of the sums."""
    x, x_scale, x_zero, w, w_scale, w_zero = inputs
    assert x and w and x_scale and w_scale
    operands = [dequantized(x, x_scale, x_zero), dequantized(w, w_scale, w_zero, axis, node.inputs[3].rank)]
    if bias is not None:
        if not (
            isinstance(bias, Constant) and isinstance(x_scale, Constant) and isinstance(w_scale, Constant)
        ):
            raise Unsupported("its bias is computed")
        step = x_scale.values.item() * w_scale.values.reshape(-1) * node.attributes.get("alpha", 1.0)
        operands.append(Constant(bias.steps * step))
    return build(node, *operands)


@form("QLinearConv")
def conv(node: MatchedNode, *inputs: Real | None) -> Real:
    scale, zero, bias = _padded(inputs[6:], 3)
    return _result(node, _product(node, nodes.conv, inputs[:6], 0, bias), scale, zero)


@form("QLinearMatMul")
def matmul(node: MatchedNode, *inputs: Real | None) -> Real:
    if node.inputs[1].size != 1 or node.inputs[6].size != 1:
        raise Unsupported("it has a scale for each row")
    return _result(node, _product(node, nodes.matmul, inputs[:6], -1, None), *inputs[6:])


@form("QGemm")
def gemm(node: MatchedNode, *inputs: Real | None) -> Real:
    bias, scale, zero = _padded(inputs[6:], 3)
    y = _product(node, nodes.gemm, inputs[:6], 0 if node.attributes.get("transB") else 1, bias)
    return _result(node, y, scale, zero)
