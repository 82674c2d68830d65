"""Each op that has a form in integers. A function takes the node, and the `Real` for each of its inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tmpatch import MatchedNode, Tensor, Unsupported, ops
from tmpatch_passes.lib.windows import Slide, slides, transposed_slides
from tmpatch_passes.targets.tosa.integer import dialect, normalization, products, windows
from tmpatch_passes.targets.tosa.integer.dialect import CODES
from tmpatch_passes.targets.tosa.integer.quantization import dequantized, quantized
from tmpatch_passes.targets.tosa.integer.values import (
    Choice,
    Constant,
    Fixed,
    Real,
    Table,
    chosen,
    product,
    sizes,
    summed,
    total,
)

_Form = TypeVar("_Form", bound=Callable[..., Any])

FORMS: dict[str, Callable[..., Any]] = {}
ELEMENTWISE = {
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Cos", "Cosh", "Erf", "Exp"),
    *("Floor", "Log", "Neg", "Reciprocal", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
    *(
        "Celu",
        "Clip",
        "Elu",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Mish",
        "PRelu",
        "Relu",
        "Selu",
    ),
    *("Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu", "FastGelu", "QuickGelu"),
    *("Add", "Div", "Max", "Mean", "Min", "Mul", "Pow", "Sub", "Sum"),
}
REARRANGEMENTS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""Those through which a quantised weight stays one."""
_MOVES = (
    *REARRANGEMENTS,
    "DepthToSpace",
    "Expand",
    "Gather",
    "GatherElements",
    "Slice",
    "SpaceToDepth",
    "Tile",
)
ON_CODES = {
    *_MOVES,
    *("Clip", "Concat", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "Relu", "Resize", "Split", "Where"),
}
"""Those that the QOperator format applies to the codes themselves."""
_TALLEST_KERNEL = 64


def form(*names: str) -> Callable[[_Form], _Form]:
    def register(function: _Form) -> _Form:
        FORMS.update(dict.fromkeys(names, function))
        return function

    return register


def tabulated(build: Callable[..., Tensor], operands: Sequence[Real | None], result: Tensor) -> Table | None:
    """An elementwise op of numbers, and of functions of the same codes, is one too: its rule gives the values."""
    tables = [x for x in operands if isinstance(x, Table)]
    if not tables or any(x.source.value is not tables[0].source.value for x in tables):
        return None
    inputs: list[Tensor | None] = []
    for x in operands:
        if isinstance(x, Table):
            inputs.append(ops.constant(x.values, ops.F32))
        elif isinstance(x, Constant) and x.steps.size == 1:
            inputs.append(ops.constant(x.values.reshape([]), ops.F32))
        elif x is None:
            inputs.append(None)
        else:
            return None
    y = build(*inputs)
    return Table(tables[0].source.reshape(result.shape), y.numpy()) if y.is_constant else None


@form("DequantizeLinear")
def dequantize_linear(node: MatchedNode, x: Real, scale: Real, zero: Real | None = None) -> Real:
    if node.inputs[0].dtype.is_float or node.results[0].dtype is not ops.F32:
        raise Unsupported("it is not from integers to float32")
    return dequantized(x, scale, zero, *_channel_axis(node))


@form("QuantizeLinear")
def quantize_linear(node: MatchedNode, x: Real, scale: Real, zero: Real | None = None) -> Real:
    return quantized(x, scale, zero, node.results[0].dtype, *_channel_axis(node))


def _channel_axis(node: MatchedNode) -> tuple[int, int]:
    if node.attributes.get("block_size"):
        raise Unsupported("its scales are for blocks")
    return node.attributes.get("axis", 1), max(node.inputs[0].rank, 1)


@form(*_MOVES)
def move(node: MatchedNode, x: Real, *_: Real | None) -> Real:
    if isinstance(x, Constant) and node.op == "Transpose":
        return x.moved(lambda array: array.transpose(node.attributes.get("perm")))
    if isinstance(x, Constant) and node.op in REARRANGEMENTS:
        return x.moved(lambda array: array.reshape(sizes(node.results[0])))
    return chosen(x, lambda codes: node(codes, *node.inputs[1:]))


@form("Cast", "Dropout")
def pass_on(node: MatchedNode, x: Real, *_: Real | None) -> Real:
    is_training = len(node.inputs) > 2 and node.inputs[2] is not None and node.inputs[2].numpy()
    if is_training or {node.inputs[0].dtype, node.results[0].dtype} != {ops.F32}:
        raise Unsupported("this form of the op has none in integers")
    return x


@form("Split")
def split(node: MatchedNode, x: Real, *_: Real | None) -> list[Real]:
    axis = node.inputs[0].axis(node.attributes["axis"])
    lengths = [sizes(y)[axis] for y in node.results]
    return [
        chosen(x, functools.partial(_narrowed, axis, sum(lengths[:place]), length))
        for place, length in enumerate(lengths)
    ]


def _narrowed(axis: int, start: int, length: int, x: Tensor) -> Tensor:
    return ops.narrow(x, axis, start, length)


@form("Concat")
def concat(node: MatchedNode, *parts: Real) -> Real:
    return Choice(parts, lambda *codes: ops.concat(codes, node.inputs[0].axis(node.attributes["axis"])))


@form("Where")
def where(node: MatchedNode, _: None, a: Real, b: Real) -> Real:
    return Choice([a, b], lambda *codes: ops.where(node.inputs[0], *codes))


@form("Pad")
def pad(node: MatchedNode, x: Real, _: Real | None = None, value: Real | None = None, *__: Real) -> Real:
    pads = node.inputs[1] if node.opset > 10 else ops.constant(node.attributes["pads"])
    fill = value or Constant(np.asarray(node.attributes.get("value", 0.0)))

    def padded(codes: Tensor, code: Tensor) -> Tensor:
        y: Tensor = ops.onnx("Pad", codes, pads, code, *node.inputs[3:], mode=node.attributes["mode"])
        return y

    return Choice([x, fill], padded)


def _extreme(name: str, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is ops.I32:
        return dialect.maximum(a, b) if name == "Max" else dialect.minimum(a, b)
    if b.is_constant and b.size == 1 and b.rank <= a.rank:
        return dialect.look_up(a, (np.maximum if name == "Max" else np.minimum)(CODES, b.numpy().item()))
    return ops.maximum(a, b) if name == "Max" else ops.minimum(a, b)


@form("Max", "Min")
def extreme(node: MatchedNode, *parts: Real) -> Real:
    return Choice(parts, lambda *codes: functools.reduce(functools.partial(_extreme, node.op), codes))


@form("Clip", "Relu")
def clip(node: MatchedNode, x: Real, low: Real | None = None, high: Real | None = None) -> Real:
    stated = {"min": 0.0} if node.op == "Relu" else node.attributes
    for name, bound in (("Max", low or stated.get("min")), ("Min", high or stated.get("max"))):
        if bound is not None:
            limit = bound if isinstance(bound, Real) else Constant(np.asarray(bound))
            x = Choice([x, limit], functools.partial(_extreme, name))
    return x


@form("Add", "Sum")
def add(_: MatchedNode, *terms: Real) -> Real:
    return total(terms)


@form("Sub")
def subtract(_: MatchedNode, a: Real, b: Real) -> Real:
    return total([a], [b])


@form("Mul")
def multiply(_: MatchedNode, a: Real, b: Real) -> Real:
    return product(b, a) if isinstance(a, Constant) else product(a, b)


@form("Div")
def divide(_: MatchedNode, a: Real, b: Real) -> Real:
    with np.errstate(all="ignore"):
        if isinstance(b, Constant):
            return product(a, Constant(np.asarray(1 / b.values)))
        if isinstance(b, Table):
            return product(a, Table(b.source, 1 / b.values))
    raise Unsupported("its divisor is not quantised")


@form("PRelu", "LeakyRelu")
def leaky_relu(node: MatchedNode, x: Real, slope: Real | None = None) -> Real:
    y = x.fixed().wide()
    above, below = (
        Fixed(half(y.steps, 0), y.scale, y.most, y.error) for half in (dialect.maximum, dialect.minimum)
    )
    return total([above, product(below, slope or Constant(np.asarray(node.attributes["alpha"])))])


def _window(node: MatchedNode, kernel: Sequence[Any]) -> list[Slide]:
    if node.attributes.get("channels_last"):
        raise Unsupported("it has onnxruntime's channels-last layout")
    names = node.attributes.keys() & {"strides", "dilations", "pads", "auto_pad", "ceil_mode"}
    return slides(node.inputs[0].shape[2:], kernel, **{name: node.attributes[name] for name in names})


@form("Conv")
def conv(node: MatchedNode, x: Real, w: Real, bias: Real | None = None) -> Real:
    kernel = w.steps.shape[2:] if isinstance(w, Constant) else w.linear()[0].shape[2:]
    return products.convolution(x, w, bias, _window(node, kernel), node.attributes.get("group", 1))


@form("ConvTranspose")
def conv_transpose(node: MatchedNode, x: Real, w: Real, bias: Real | None = None) -> Real:
    names = ("strides", "dilations", "pads", "auto_pad", "output_padding", "output_shape")
    placing: list[Any] = [node.attributes.get(name) for name in names]
    window, group = (
        transposed_slides(*(each.shape[2:] for each in node.inputs[:2]), *placing),
        node.attributes["group"],
    )
    if isinstance(w, Constant):
        w = w.moved(lambda array: np.concatenate([part.swapaxes(0, 1) for part in np.split(array, group)]))
    return products.convolution(x, w, bias, window, group, transposed=True)


def _turned(x: Real) -> Real:
    if isinstance(x, Constant):
        return x.moved(lambda array: array.swapaxes(-1, -2))
    return chosen(x, lambda codes: ops.moveaxis(codes, -1, -2))


@form("MatMul")
def matmul(node: MatchedNode, a: Real, b: Real) -> Real:
    def as_matrix(x: Real, axis: int) -> Real:
        if isinstance(x, Constant):
            return x.moved(lambda array: np.expand_dims(array, axis)) if x.steps.ndim == 1 else x
        return chosen(x, lambda codes: ops.expand_dims(codes, axis)) if x.linear()[0].rank == 1 else x

    y = products.matmul(as_matrix(a, 0), as_matrix(b, 1))
    return chosen(y, lambda steps: steps.reshape(node.results[0].shape))


@form("Gemm")
def gemm(node: MatchedNode, a: Real, b: Real, c: Real | None = None) -> Real:
    alpha, beta = (node.attributes.get(name, 1.0) for name in ("alpha", "beta"))
    a, b = (_turned(x) if node.attributes.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    if alpha and isinstance(c, Constant):
        y, c = products.matmul(a, b, Constant(np.asarray(c.values * beta / alpha))), None
    else:
        y = products.matmul(a, b)
    y = y if alpha == 1 else product(y, Constant(np.asarray(alpha)))
    return y if c is None else total([y, product(c, Constant(np.asarray(beta)))])


@form("MaxPool")
def max_pool(node: MatchedNode, x: Real) -> Real:
    window = _window(node, node.attributes["kernel_shape"])
    return chosen(x, lambda codes: windows.max_pool(codes, window), by_order=True)


@form("AveragePool")
def average_pool(node: MatchedNode, x: Real) -> Real:
    window = _window(node, node.attributes["kernel_shape"])
    return windows.average_pool(x, window, bool(node.attributes.get("count_include_pad")))


def _reduced_axes(node: MatchedNode) -> list[int]:
    x = node.inputs[0]
    if node.op.endswith("Pool"):
        first = 1 if node.attributes.get("channels_last") else 2
        return list(range(first, first + x.rank - 2))
    has_operand = node.op.startswith("Reduce") and len(node.inputs) > 1 and node.inputs[1] is not None
    axes = node.inputs[1].numpy().tolist() if has_operand else node.attributes.get("axes")
    everything = () if node.attributes.get("noop_with_empty_axes") else range(x.rank)
    return sorted({x.axis(axis) for axis in axes or everything})


@form("GlobalMaxPool", "ReduceMax")
def reduce_max(node: MatchedNode, x: Real, *_: Real | None) -> Real:
    axes, shape = _reduced_axes(node), node.results[0].shape
    return chosen(x, lambda codes: dialect.reduce("max", codes, axes).reshape(shape), by_order=True)


@form("GlobalAveragePool", "ReduceMean", "ReduceSum")
def reduce_sum(node: MatchedNode, x: Real, *_: Real | None) -> Real:
    axes, shape = _reduced_axes(node), sizes(node.inputs[0])
    count, is_mean = math.prod(shape[axis] for axis in axes), node.op != "ReduceSum"
    is_image = len(shape) == 4 and axes == [2, 3] and max(shape[2:]) <= _TALLEST_KERNEL
    if is_mean and is_image and isinstance(x, Table) and x.grid:
        y = windows.average_pool(x, slides(shape[2:], shape[2:]), False)
    else:
        y = product(summed(x, axes), Constant(np.asarray(1 / count if is_mean else 1.0)))
    return chosen(y, lambda steps: steps.reshape(node.results[0].shape))


@form("Resize")
def resize(node: MatchedNode, x: Real, *_: Real | None) -> Real:
    old, new, mode = sizes(node.inputs[0]), sizes(node.results[0]), node.attributes["mode"]
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported("it crops")
    nearest, steppings = mode == "nearest", []
    if len(old) == 4 and old[:2] == new[:2] and mode != "cubic" and not node.attributes.get("antialias"):
        found = (windows.stepping_for(_positions(node, axis), old[axis], nearest=nearest) for axis in (2, 3))
        steppings = [each for each in found if each]

    def gathered(codes: Tensor) -> Tensor:
        if len(steppings) == 2 and codes.dtype is ops.I8:
            return windows.resize(codes, new[2:], steppings, nearest=True)
        y: Tensor = node(codes, *node.inputs[1:])
        return y

    if nearest:
        return chosen(x, gathered)
    if len(steppings) < 2:
        raise Unsupported("tosa.resize has only the bilinear one of images, by a ratio of their sizes")
    y = windows.bilinear(x, new[2:], steppings)
    return y if node.results[0].dtype.is_float else windows.truncated(y)


def _positions(node: MatchedNode, axis: int) -> np.ndarray:
    """Where Resize reads an axis: what it makes of a ramp along that one alone."""
    x = node.inputs[0]
    listed = [x.axis(each) for each in node.attributes.get("axes") or range(x.rank)]
    ramp = ops.constant(np.arange(sizes(x)[axis]), ops.F32)
    if axis not in listed:
        return ramp.numpy()
    if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio")
    operands = [
        None if each is None or each.size != len(listed) else each[listed.index(axis)][None]
        for each in node.inputs[1:]
    ]
    y: Tensor = node(ramp, *operands, **({"axes": [0]} if "axes" in node.attributes else {}))
    return y.numpy()


@form("Softmax")
def softmax(node: MatchedNode, x: Real) -> Real:
    rank, opset = node.inputs[0].rank, node.attributes.get("opset", node.opset)
    axis = node.inputs[0].axis(node.attributes.get("axis", -1))
    return normalization.softmax(x, range(axis, rank) if opset < 13 else [axis])


def _scaled_and_shifted(x: Real, scale: Real, bias: Real | None) -> Real:
    return product(x, scale) if bias is None else total([product(x, scale), bias])


def _per_channel(node: MatchedNode, *parameters: Real) -> list[np.ndarray]:
    constants = [each for each in parameters if isinstance(each, Constant)]
    if len(constants) < len(parameters) or node.attributes.get("training_mode"):
        raise Unsupported("its parameters are not constants")
    return [each.values.reshape(-1, *[1] * (node.inputs[0].rank - 2)) for each in constants]


@form("BatchNormalization")
def batch_normalization(node: MatchedNode, x: Real, *parameters: Real) -> Real:
    scale, bias, mean, variance = _per_channel(node, *parameters)
    factor = scale / np.sqrt(variance + node.attributes["epsilon"])
    return _scaled_and_shifted(x, Constant(factor), Constant(bias - mean * factor))


@form("InstanceNormalization")
def instance_normalization(node: MatchedNode, x: Real, *parameters: Real) -> Real:
    y = normalization.standardized(x, range(2, node.inputs[0].rank), node.attributes["epsilon"])
    return _scaled_and_shifted(y, *map(Constant, _per_channel(node, *parameters)))


@form("LayerNormalization")
def layer_normalization(node: MatchedNode, x: Real, scale: Real, bias: Real | None = None) -> Real:
    axes = range(node.inputs[0].axis(node.attributes["axis"]), node.inputs[0].rank)
    return _scaled_and_shifted(normalization.standardized(x, axes, node.attributes["epsilon"]), scale, bias)
