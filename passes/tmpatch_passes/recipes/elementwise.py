"""Elementwise ops and casts."""

import operator
from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import FLOATS, PLAIN, Draw, from_schema, recipe, type_code
from tmpatch_passes.recipes.randomness import training_dropout

schema_driven = recipe(
    """Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu Cos Cosh Elu Exp
    Expm1 Floor GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu LessOrEqual Log Log1p Max
    Mean Min Mish Not Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sum SwiGLU Swish
    Tan Tanh ThresholdedRelu Where"""
)(from_schema)

_BINARY = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv,
    "Pow": operator.pow, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt,
}  # fmt: skip


def _without_minimum(x: np.ndarray) -> np.ndarray:
    """Negating the least signed integer overflows."""
    return np.asarray(np.maximum(x, np.iinfo(x.dtype).min + 1)) if x.dtype.kind == "i" else x


def _operands(d: Draw, left: list[int], right: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Data without signed overflow or integer division by zero."""
    dtype = d.dtype()
    a, b = d.awkward(left, dtype), d.awkward(right, d.dtype(1))
    if d.op == "Pow":
        if dtype not in FLOATS:
            return d.values(left, dtype, -4, 4), d.values(right, np.int64, 0, 3).astype(b.dtype)
        if b.dtype not in FLOATS or d.chance():
            b = d.values(right, b.dtype)
    elif dtype.kind in "iu" and d.op in ("Div", "Mod"):
        a, b = _without_minimum(a), np.where(b == 0, 3, b).astype(dtype)
    elif dtype.kind == "i" and d.op in ("Add", "Sub"):
        a, b = a // 2, b // 2
    elif dtype.kind == "i" and d.op == "Mul":
        a, b = a // 4, d.values(right, dtype)
    return np.asarray(a), np.asarray(b)


@recipe(" ".join(_BINARY))
def binary(d: Draw) -> None:
    shape = d.sometimes_large(d.shape())
    if not d.has("broadcast"):
        d.node(*_operands(d, d.broadcastable(shape), d.broadcastable(shape)))
        return
    # Before opset 7, B is a run of A's axes, starting at `axis`.
    broadcast = d.chance(0.7)
    start = d.integer(0, len(shape)) if broadcast else 0
    stop = d.integer(start, len(shape)) if broadcast else len(shape)
    a, b = _operands(d, shape, shape[start:stop])
    axis = start if broadcast and start < stop and (stop < len(shape) or d.chance()) else None
    d.node(a, b, broadcast=1 if broadcast else d.maybe(0), axis=axis)
    b = b.reshape(b.shape + (1,) * (len(shape) - stop))
    if d.op == "Div" and a.dtype.kind in "iu":
        d.expect((a - np.fmod(a, b)) // b)
    else:
        d.expect(_BINARY[d.op](a, b))


@recipe("Mod")
def mod(d: Draw) -> None:
    shape = d.shape()
    fmod = 1 if d.dtype() in FLOATS and d.version < 28 else d.flag()
    d.node(*_operands(d, d.broadcastable(shape), d.broadcastable(shape)), fmod=fmod)


@recipe("Abs Neg")
def negating(d: Draw) -> None:
    d.node(_without_minimum(d.awkward(d.shape(), d.dtype())))


@recipe("Erf")
def erf(d: Draw) -> None:
    # The spec does not say how an integer result is rounded.
    d.node(d.awkward(d.shape(), d.dtype(among=FLOATS)))


@recipe("Shrink")
def shrink(d: Draw) -> None:
    dtype = d.dtype()
    if dtype in FLOATS:
        d.node(d.awkward(d.shape(), dtype), bias=d.maybe(d.pick(0.5, -1.0)), lambd=d.maybe(d.pick(0.0, 1.5)))
    else:
        d.node(
            d.values(d.shape(), dtype, -120, 250) // 2, bias=d.maybe(1.0), lambd=d.maybe(d.pick(1.5, 30.0))
        )


@recipe("BitShift")
def bit_shift(d: Draw) -> None:
    shape, dtype = d.shape(), d.dtype()
    bits = 8 * dtype.itemsize
    amounts = d.values(d.broadcastable(shape), dtype, *((-2, bits + 2) if d.version >= 28 else (0, bits - 1)))
    d.node(d.awkward(d.broadcastable(shape), dtype), amounts, direction=d.pick("LEFT", "RIGHT"))


@recipe("Gelu GeGLU")
def gelu(d: Draw) -> None:
    shape = d.shape()
    operands = [d.awkward(shape, d.dtype()) for _ in range(1 if d.op == "Gelu" else 2)]
    d.node(*operands, approximate=d.pick(None, "none", "tanh", "tanh"))


@recipe("PRelu")
def prelu(d: Draw) -> None:
    dtype = d.dtype()
    shape = d.shape(2 if d.version < 7 else 0)
    x = d.awkward(shape, dtype) if dtype.kind != "i" else d.values(shape, dtype, -99, 99)
    if d.version >= 7:
        d.node(x, d.values(d.broadcastable(shape), dtype))
        return
    slope = d.values([d.pick(1, shape[1])], dtype)
    d.node(x, slope)
    d.expect(np.where(x < 0, x * slope.reshape(len(slope), *[1] * (len(shape) - 2)), x))


@recipe("Clip")
def clip(d: Draw) -> None:
    dtype = d.dtype()
    low, high = np.sort(d.awkward([2], dtype, nan=False))
    if d.version >= 13 and d.chance(0.1):
        low, high = high, low
    x, bounds = d.awkward(d.shape(), dtype), [d.maybe(np.asarray(bound), 0.7) for bound in (low, high)]
    if dtype in FLOATS and any(bound is None for bound in bounds):
        # An absent bound is the largest finite number by the spec's letter, and an infinity in most runtimes.
        x = np.where(np.isinf(x), 1, x).astype(dtype)
        bounds = [bound if bound is None or np.isfinite(bound) else np.ones((), dtype) for bound in bounds]
    d.node(x, min=bounds[0], max=bounds[1])


@recipe("Dropout")
def dropout(d: Draw) -> None:
    if (d.has("is_test") or d.has("training_mode")) and d.chance(0.4):
        training_dropout(d)
        return
    x = d.awkward(d.shape(), d.dtype())
    training = d.version >= 12 and d.chance(0.3)
    ratio = np.array(0 if training else 0.25, d.dtype(1) if d.version >= 12 else np.float32)
    # Before opset 12, the spec does not say what the mask holds in inference.
    d.results(
        x,
        outputs=[True, d.version >= 12 and d.chance()],
        is_test=1,
        ratio=ratio if training else d.maybe(ratio),
        training_mode=np.array(True) if training else d.maybe(np.array(False)),
    )
    if d.version < 7:
        d.expect(x)


def _castable(d: Draw, source: np.dtype, target: np.dtype) -> np.ndarray:
    """A float out of an integer type's range has no defined cast."""
    if source in FLOATS and target.kind in "iu":
        info = np.iinfo(target)
        high = min(d.pick(5, 3e9, 1e19), info.max * 0.98, 6e4 if source == np.float16 else np.inf)
        return d.values(d.shape(), source, 0 if target.kind == "u" else -high, high)
    return d.awkward(d.sometimes_large(d.shape()), source)


@recipe("Cast CastLike", widen=False)
def cast(d: Draw) -> None:
    narrow = [dtype for dtype in d.allowed("T2") if dtype not in PLAIN]
    if narrow and d.chance(0.4):
        _narrow_round_trip(d, d.pick(*narrow))
        return
    source, target = d.dtype("T1"), d.dtype("T2")
    x = _castable(d, source, target)
    if d.op == "CastLike":
        d.node(x, d.values(d.shape(0, 2), target))
    elif d.version == 1:
        d.node(x, to={"float32": "FLOAT", "float64": "DOUBLE"}.get(target.name, target.name.upper()))
        d.expect(x.astype(target))
    else:
        d.node(x, to=type_code(target))


def _narrow_round_trip(d: Draw, narrow: np.dtype) -> None:
    """Narrow types stay inside the graph: cast to one, perhaps move the data, and cast back."""
    shape, source = d.sometimes_large(d.shape()), d.dtype("T1", FLOATS)
    options: dict[str, Any] = {}
    if "int" in narrow.name:
        half = 2 ** (int(narrow.name[-1]) - 1)
        low, high = (0, 2 * half - 1) if narrow.name[0] == "u" else (-half, half - 1)
        x = d.values(shape, np.int64, low, high).astype(d.pick(source, np.dtype(np.int32)))
    elif "e8m0" in narrow.name:
        x = d.values(shape, source, 0.01, 40)
        options = {"round_mode": d.pick(None, "up", "down", "nearest"), "saturate": d.flag()}
    elif narrow.name.startswith("float8"):
        x = d.sprinkle(d.awkward(shape, source), [460.0, -500.0, 6e4, 0.001, 0.0146, 17.0, 19.0])
        options = {"saturate": d.flag()}
    else:
        x = d.values(shape, source, -8, 8)
    if d.chance(0.2):
        y = d.constant(x.astype(np.float32).astype(narrow))
    elif d.op == "CastLike":
        y = d.node(x, np.ones(1, np.float32).astype(narrow), **options)
    else:
        y = d.node(x, to=type_code(narrow), **options)
    if d.opset >= 21 and narrow.name in ("int4", "uint4", "float8_e4m3fn", "float8_e5m2") and d.chance(0.3):
        y = d.node(y, op=d.pick("Transpose", "Identity"))
    d.node(y, op="Cast", to=type_code(d.pick(np.float32, source)))


@recipe("BitCast", widen=False)
def bit_cast(d: Draw) -> None:
    source = d.dtype("T1")
    target = d.pick(*(t for t in PLAIN if t.itemsize == source.itemsize and t.kind != "b"))
    x = d.values(d.shape(), target).view(source) if source.kind in "iu" else d.values(d.shape(), source)
    d.node(x, to=type_code(target))
