"""ONNX's early experimental ops. The standard dropped them, but onnxruntime runs them and old models have them."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.lib.activations import softplus_with_factors, tanh_with_factors
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.stock import family

rules = family("decompose-onnx-experimental", "ImageScaler, Crop and the other ops that the standard dropped")

_REASON = "stock has no converter"


def _witness(call: str) -> str:
    graph = f"witness (float[1,2,3,3] x) => (float[1,2,?,?] y) {{ y = {call}(x) }}"
    return f'<ir_version: 4, opset_import: ["": 9]> {graph}'


@rules.rule("Affine", 1, reason=_REASON, witness=_witness("Affine<alpha=2.0, beta=0.5>"))
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return (x.widen() * alpha + beta).to(x.dtype)


@rules.rule("Scale", 1, name="scale_by_attribute", reason=_REASON, witness=_witness("Scale<scale=2.0>"))
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return affine(x, alpha=scale)


@rules.rule("ScaledTanh", 1, reason=_REASON, witness=_witness("ScaledTanh<alpha=2.0, beta=0.5>"))
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh_with_factors(x, alpha=alpha, beta=beta)


@rules.rule(
    "ParametricSoftplus", 1, reason=_REASON, witness=_witness("ParametricSoftplus<alpha=2.0, beta=0.5>")
)
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus_with_factors(x, alpha=alpha, beta=beta)


@rules.rule("ImageScaler", 1, reason=_REASON, witness=_witness("ImageScaler<scale=2.0, bias=[0.5, 1.0]>"))
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: list[float] | None = None) -> Tensor:
    check_rank(x, "input", 4)
    y = x.widen() * scale
    if bias:
        y = ops.with_shape(y, [x.shape[0], len(bias), *x.shape[2:]])
        y = y + ops.constant(bias, y.dtype)[:, None, None]
    return y.to(x.dtype)


@rules.rule("Crop", 1, reason=_REASON, witness=_witness("Crop<border=[1, 0, 0, 1]>"))
def crop(x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is a height and a width, in place of the last two."""
    check_rank(x, "input", 4)
    if len(border) != 4 or (scale and len(scale) != 2) or min(*border, *(scale or ())) < 0:
        raise InvalidModel(
            f"it needs 4 borders and 2 sizes or none, and none negative, not {border} and {scale}"
        )
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, size in ((2, top, height), (3, left, width)):
        ops.require(ops.minimum(size, x.shape[axis] - start - size) >= 0, "the crop leaves the image")
        x = ops.narrow(x, axis, start, size)
    return x


@rules.rule(
    "DynamicSlice",
    1,
    reason=_REASON,
    witness="""<ir_version: 4, opset_import: ["": 9]>
        witness (float[4] x, int64[1] a = {1}, int64[1] b = {-1}) => (float[?] y) { y = DynamicSlice(x, a, b) }""",
)
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    y: Tensor = ops.onnx("Slice", x, starts, ends, axes, opset=13)
    return y
