"""What the built-in patterns match, as exporters write it, and near misses of that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe, type_code

_OPSETS = (11, 13, 14, 17, 18, 21)


class Exporter:
    """Writes nodes. Now and then it gives a value a second user, or gets a constant or an axis wrong."""

    def __init__(self, d: Draw, dtype: Any = np.float32) -> None:
        self.d, self.dtype, self._is_sloppy = d, dtype, d.chance(0.4)

    def slips(self) -> bool:
        return self._is_sloppy and self.d.chance(0.15)

    def __call__(self, op: str, *inputs: Any, **named: Any) -> Value:
        operands = [self.number(x) if isinstance(x, float) else x for x in inputs]
        if op in ("Add", "Mul") and self.d.chance():
            operands.reverse()
        y = self.d.node(*operands, op=op, **named)
        if self.slips():
            self.d.node(y, op="Cast", to=type_code(np.float32))
        return self.d.node(y, op="Identity") if self.d.chance(0.05) else y

    def number(self, value: float) -> Value:
        value *= 1.5 if self.slips() else 1
        return self.d.constant(np.full([1] * self.slips(), value, self.dtype))

    def weights(self, *shape: int, low: float = -1, high: float = 1) -> Value:
        return self.d.constant(self.d.values(shape, self.dtype, low, high))

    def mean(self, x: Value, axes: list[int]) -> Value:
        axes = [0] if self.slips() else axes
        return self("ReduceMean", x, axes=self.d.constant(axes) if self.d.opset >= 18 else axes)

    def product(self, *factors: Value | float) -> Value:
        """Of three factors, in any order."""
        a, b, c = (factors[i] for i in self.d.sample(3, 3))
        return self("Mul", self("Mul", a, b), c)

    def quotient(self, x: Value, divisor: float) -> Value:
        return self("Div", x, divisor) if self.d.chance() else self("Mul", x, 1 / divisor)


def activation(e: Exporter, x: Value) -> Value:
    def relu6() -> Value:
        return e("Clip", e("Add", x, 3.0), 0.0, 6.0)

    def tanh() -> Value:
        cubic = (
            e("Mul", e("Pow", x, 3.0), 0.044715) if e.d.chance() else e("Mul", x, e.product(x, x, 0.044715))
        )
        return e("Tanh", e("Mul", e("Add", x, cubic), math.sqrt(2 / math.pi)))

    forms: list[Callable[[], Value]] = [
        lambda: e.product(x, 0.5, e("Add", e("Erf", e.quotient(x, math.sqrt(2))), 1.0)),
        lambda: e.product(x, 0.5, e("Add", tanh(), 1.0)),
        lambda: e("Mul", x, e("Sigmoid", x if e.d.chance() else e("Mul", x, 1.702))),
        lambda: e("Mul", x, e("HardSigmoid", x, alpha=0.2 if e.slips() else 1 / 6)),
        lambda: e.quotient(e("Mul", x, relu6()), 6.0),
        lambda: e.quotient(relu6(), 6.0),
    ]
    return e.d.pick(*forms)()


def normalization(e: Exporter, x: Value, axes: list[int], parameters: list[int]) -> Value:
    """Over `axes`, with a scale and a bias of the shape `parameters`."""
    d, mean = e.d, e.mean(x, axes) if e.d.chance(0.7) else None
    centred = x if mean is None else e("Sub", x, mean)
    squares = e("Pow", centred, 2.0) if d.chance() else e("Mul", centred, centred)
    deviation = e("Sqrt", e("Add", e.mean(squares, axes), 1e-2))
    if mean is not None and d.chance(0.3):  # Keras
        factor = e("Mul", e("Reciprocal", deviation), e.weights(*parameters))
        return e("Add", e("Mul", x, factor), e("Sub", e.weights(*parameters), e("Mul", mean, factor)))
    if d.chance():
        y = e("Div", centred, deviation)
    else:
        y = e("Mul", centred, e("Reciprocal", deviation) if d.chance() else e("Div", 1.0, deviation))
    for op in ("Mul", "Add")[: d.pick(0, 1, 2, 2)]:
        y = e(op, y, e.weights(*parameters))
    return y


def _exporter(d: Draw) -> Exporter:
    return Exporter(d, d.pick(np.float32, np.float32, np.float32, np.float16))


@recipe("ActivationPattern", versions=_OPSETS)
def activation_pattern(d: Draw) -> None:
    e = _exporter(d)
    activation(e, d.input(d.awkward(d.shape(), e.dtype)))


@recipe("NormPattern", versions=_OPSETS)
def norm_pattern(d: Draw) -> None:
    e, shape = _exporter(d), [d.integer(1, 2), d.pick(2, 4, 6), *d.integers(d.pick(1, 2), 2, 4)]
    x, per_channel = d.input(d.values(shape, e.dtype)), [shape[1], *[1] * (len(shape) - 2)]
    kind = d.pick("layer", "layer", "layer", "instance", "group")
    if kind == "layer":
        count = d.pick(1, 1, 2)
        normalization(e, x, list(range(-count, 0)), shape[-d.pick(1, count) :])
    elif kind == "instance":
        normalization(e, x, list(range(2, len(shape))), per_channel)
    else:
        groups = e("Reshape", x, d.constant([1 if e.slips() else 0, 2, -1]))
        ones, zeros = (d.constant(np.full(2, value + e.slips(), e.dtype)) for value in (1, 0))
        y = e("InstanceNormalization", groups, ones, zeros, epsilon=1e-2)
        y = e(
            "Mul",
            e("Reshape", y, d.node(x, op="Shape")),
            e.weights(*shape[-1:] if e.slips() else per_channel),
        )
        e("Add", y, e.weights(*per_channel))


@recipe("ConvPattern", versions=_OPSETS)
def conv_pattern(d: Draw) -> None:
    e, op, spatial = _exporter(d), d.pick("Conv", "Conv", "ConvTranspose"), d.pick(1, 2)
    group, inner, outer = d.integers(3, 1, 2)
    x = d.input(d.values([d.integer(1, 2), group * inner, *d.integers(spatial, 3, 4)], e.dtype))
    channels, kernel = group * outer, d.integers(spatial, 2, 3)
    w = e.weights(*([channels, inner] if op == "Conv" else [group * inner, outer]), *kernel)
    y = e(
        op, x, w, e.weights(channels) if d.chance() else None, group=group, pads=d.integers(2 * spatial, 0, 1)
    )
    for _ in range(d.integer(1, 3)):
        if d.chance(0.4):
            statistics = [e.weights(channels) for _ in range(3)]
            y = e("BatchNormalization", y, *statistics, e.weights(channels, low=0.5, high=2), epsilon=0.1)
        else:
            shape = [2, *[1] * (spatial + 2)] if e.slips() else d.pick([], [channels, *[1] * spatial])
            y = e(d.pick("Mul", "Add"), y, d.constant(d.awkward(shape, e.dtype)))
            if len(shape) > spatial + 2:
                break


@recipe("AttentionPattern", versions=_OPSETS)
def attention_pattern(d: Draw) -> None:
    e, batch, (queries, keys, depth) = Exporter(d), d.integers(d.pick(1, 2, 2), 1, 3), d.integers(3, 1, 4)
    q, k, v = (
        d.input((d.awkward if d.chance(0.1) else d.values)([*batch, *shape], e.dtype))
        for shape in ([queries, depth], [depth, keys], [keys, d.integer(1, 4)])
    )
    q = e("Mul", q, e.weights(depth) if e.slips() else 0.6) if d.chance(0.4) else q
    k = e("Mul", k, 0.6) if d.chance(0.3) else k
    scores = e("MatMul", q, k)
    scores = e.quotient(scores, 3.0) if d.chance() else scores
    hidden, shape = d.pick(-math.inf, -1e4, -1e38), [*batch, queries, keys]
    if d.chance(0.4):
        mask = d.input(d.values(d.broadcastable(shape), bool))
        scores = e("Where", mask, *d.pick((scores, hidden), (hidden, scores)))
    elif d.chance(0.7):
        # Adding -1e4 would round the scores, so that their last bit decides the result.
        mask_values = np.where(d.values(d.broadcastable(shape), bool), 0, d.pick(-math.inf, -1e38, -2))
        scores = e("Add", scores, d.input(mask_values.astype(e.dtype)))
    weights = e("Softmax", scores, axis=-2 if e.slips() else -1)
    e("MatMul", e("Where", e("IsNaN", weights), 0.0, weights) if d.chance() else weights, v)


@recipe("LogSoftmaxPattern", versions=_OPSETS)
def log_softmax_pattern(d: Draw) -> None:
    e, shape = Exporter(d), d.shape(1, 4, empty=False)
    x = d.sprinkle(d.values(shape, e.dtype), [-88, -95, -200, -math.inf])
    e("Log", e("Softmax", d.input(x), axis=d.axis(len(shape))))


@recipe("QuantizedPattern", versions=_OPSETS[1:])
def quantized_pattern(d: Draw) -> None:
    """Scales are powers of two, so that floats and integers round alike."""
    e, op, (rows, depth, channels) = Exporter(d), d.pick("Conv", "MatMul", "Gemm"), d.integers(3, 2, 4)

    def codes(shape: list[int], dtype: Any) -> np.ndarray:
        return d.values(shape, dtype, -128, 255)

    def dequantized(x: Value, scale: np.ndarray, dtype: Any, axis: int | None = None) -> Value:
        zero = d.constant(codes(list(scale.shape), dtype)) if d.chance(0.8) else None
        return e("DequantizeLinear", x, d.constant(scale), zero, axis=axis)

    x_type, w_type, y_type = (d.pick(np.int8, np.uint8) for _ in range(3))
    is_transposed = op == "Gemm" and d.chance()
    x_shape = {"Conv": [1, depth, 3, 4], "MatMul": [*d.shape(0, 1), rows, depth], "Gemm": [rows, depth]}[op]
    w_shape = (
        [channels, depth, 2, 2] if op == "Conv" else [channels, depth] if is_transposed else [depth, channels]
    )
    axis = int((op == "Conv" or is_transposed) == (is_across := e.slips()))
    x_scale = np.array(2.0**-5, np.float32)
    w_scale = np.asarray(2.0 ** d.values([w_shape[axis]] if d.chance() else [], np.int32, -7, -5), np.float32)
    operands = [
        dequantized(d.input(codes(x_shape, x_type)), x_scale, x_type),
        dequantized(d.constant(codes(w_shape, w_type)), w_scale, w_type, axis),
    ]
    if op != "MatMul" and d.chance(0.6) and not is_across:
        scale = np.asarray(x_scale * w_scale * (2 if e.slips() else 1))
        bias = d.constant(d.values([channels], np.int32, -999, 999))
        operands.append(e("DequantizeLinear", bias, d.constant(scale), axis=0))
    elif op != "MatMul" and d.chance():
        operands.append(d.constant(d.values([channels], np.int8).astype(np.float32)))
    y = e(
        op, *operands, transB=int(is_transposed), alpha=2.0 if e.slips() else None, pads=d.integers(4, 0, 1)
    )
    y = d.pick(lambda: y, lambda: y, lambda: e("Relu", y), lambda: e("Clip", y, d.pick(0.0, -1.3), 6.0))()
    if d.chance(0.75):
        e(
            "QuantizeLinear",
            y,
            d.constant(np.float32(0.125)),
            d.constant(codes([], y_type)) if d.chance(0.8) else None,
        )
