"""onnxruntime's own ops on images."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import InvalidModel, Tensor, Unsupported, ops
from tmpatch_passes.lib.convolution import convolve
from tmpatch_passes.lib.family import family
from tmpatch_passes.lib.pooling import window_max
from tmpatch_passes.lib.windows import Ints, slides, spatial_shape

rules = family("decompose-microsoft-images", "FusedConv and NhwcMaxPool", "com.microsoft")

# Each activation's function, and how many parameters it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "": (lambda y: y, 0),
    "Relu": (lambda y: ops.maximum(y, 0.0), 0),
    "Tanh": (ops.tanh, 0),
    "Sigmoid": (ops.sigmoid, 0),
    "LeakyRelu": (lambda y, alpha: ops.where(y < 0, y * alpha, y), 1),
    "Clip": (ops.clip, 2),
    "HardSigmoid": (lambda y, alpha, beta: ops.clip(y * alpha + beta, 0.0, 1.0), 2),
    "HardSwish": (lambda y: y * ops.clip(y / 6 + 0.5, 0.0, 1.0), 0),
}


@rules.rule("FusedConv", 1)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    summand: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    if activation not in _ACTIVATIONS:
        raise Unsupported(f"the activation '{activation}' is none of {', '.join(filter(None, _ACTIVATIONS))}")
    activate, count = _ACTIVATIONS[activation]
    if count and len(activation_params) != count:
        raise InvalidModel(f"{activation} takes {count} activation_params, but has {len(activation_params)}")
    y = convolve(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = y if summand is None else y + ops.with_shape(summand, y.shape)
    return activate(y, *activation_params[:count]).to(x.dtype)


@rules.rule("NhwcMaxPool", 1)
def nhwc_max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    x = ops.moveaxis(x, -1, 1)
    window = slides(spatial_shape(x), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return ops.moveaxis(window_max(x, window), 1, -1)
