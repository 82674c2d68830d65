"""onnxruntime's own ops on images."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tmpatch import InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.checks import check_rank, choice
from tmpatch_passes.lib.convolution import convolve
from tmpatch_passes.lib.lookup import require_within
from tmpatch_passes.lib.pooling import window_max
from tmpatch_passes.lib.windows import Ints, slides, spatial_shape

rules = RuleSet(
    "decompose-microsoft-images", "FusedConv, NhwcConv, NhwcMaxPool and CropAndResize", "com.microsoft"
)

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


@rules.rule("NhwcConv", 1)
def nhwc_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The weights have their channels last too, as onnxruntime's optimiser writes them; the schema says otherwise."""
    y = convolve(
        ops.moveaxis(x, -1, 1),
        ops.moveaxis(w, -1, 1),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return ops.moveaxis(y, 1, -1).to(x.dtype)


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


@rules.rule("CropAndResize", 1)
def crop_and_resize(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    crop_size: Tensor,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """A box is (top, left, bottom, right), as fractions of the way from the first pixel to the last."""
    mode = choice("mode", mode.lower(), "bilinear", "nearest")
    check_rank(x, "X", 4)
    check_rank(boxes, "rois", 2)
    check_rank(images, "batch_indices", 1)
    require_within(images, 0, x.shape[0])
    boxes, (height, width) = ops.with_shape(boxes.widen(), [images.size, 4]), x.shape[2:]
    down, across = (ops.maximum(size, 0) for size in ops.with_shape(crop_size, [2]).ints())
    rows = _samples(boxes[:, 0:1], boxes[:, 2:3], down, height)[:, None, :, None]
    columns = _samples(boxes[:, 1:2], boxes[:, 3:4], across, width)[:, None, None, :]
    image = ops.clip(images.to(ops.I64), 0, x.shape[0] - 1)[:, None, None, None]

    def pixels(row: Tensor, column: Tensor) -> Tensor:
        row, column = (ops.clip(at.to(ops.I64), 0, size - 1) for at, size in ((row, height), (column, width)))
        return ops.gather(x, [image, ops.arange(x.shape[1])[:, None, None], row, column]).widen()

    def between(at: Tensor, read: Callable[[Tensor], Tensor]) -> Tensor:
        low = ops.floor(at)
        if mode == "nearest":
            return read(ops.where(at - low < 0.5, low, low + 1))
        first = read(low)
        return first + (read(ops.ceil(at)) - first) * (at - low)

    y = between(rows, lambda row: between(columns, lambda column: pixels(row, column)))
    is_inside = (rows >= 0) & (rows <= height - 1) & (columns >= 0) & (columns <= width - 1)
    return ops.where(is_inside, y, extrapolation_value).to(x.dtype)


def _samples(start: Tensor, end: Tensor, count: Size, size: Size) -> Tensor:
    """For each box, `count` even steps in pixels, with the last exactly at its end. A lone one is in the middle."""
    step, span = ops.arange(count), ops.constant(size - 1).to(start.dtype)
    stride = (end - start) * span / ops.constant(ops.maximum(count - 1, 1)).to(start.dtype)
    last = ops.where(ops.constant(count) > 1, end, 0.5 * (start + end)) * span
    return ops.where(step < count - 1, start * span + step.to(start.dtype) * stride, last)
