"""What stock gets right and wrong of the ops in `standard/convolution.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.lib.convolution import is_depthwise, is_one_convolution, takes_bias
from tmpatch_passes.lib.windows import SAME, Ints, transposed_slides
from tmpatch_passes.targets.linalg.common import NO_CONVERTER, are_static
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, auto_pad: str, group: int) -> bool:
    adds_bias = bias is None or (takes_bias(w, bias) and not x.dtype.is_half)
    splits_groups = group == 1 or (w.is_static and isinstance(x.shape[1], int))
    return is_one_convolution(x, w, group) and auto_pad != "" and adds_bias and splits_groups


linalg.fault(
    "Conv",
    "stock has no depthwise convolution in 3-D, and none at all beyond",
    witness="(float[1,2,3,3,3] x, float[2,1,2,2,2] w) => (float[1,2,2,2,2] y) { y = Conv<group=2>(x, w) }",
)


@linalg.converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    output_padding: Ints,
    output_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> bool:
    if output_shape or x.rank > 5 or x.dtype.is_half or is_depthwise(w, group):
        return False
    if not (w.is_static and (bias is None or bias.is_static) and (group == 1 or isinstance(x.shape[1], int))):
        return False
    if auto_pad == "" or (auto_pad in SAME and not are_static([x.shape[0], *x.shape[2:]])):
        return False
    window = transposed_slides(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding)
    return all(slide.is_symmetric and (slide.before < slide.span) is True for slide in window)


@linalg.fails(
    "ConvTranspose",
    "with strides, stock misplaces an input that comes from a Pad",
    witness="(float[1,1,2,2] x, float[1,1,2,2] w) => (float[1,1,6,6] y) <int64[8] k = {0, 0, 1, 1, 0, 0, 0, 0}>"
    " { p = Pad(x, k) y = ConvTranspose<strides=[2,2]>(p, w) }",
)
def conv_transpose_with_strides(*, strides: Ints) -> bool:
    return any(stride > 1 for stride in strides or ())


linalg.fault(
    "ConvTranspose",
    "stock fails on uneven pads and on depthwise weights, and misplaces the result for output_shape",
    witness="(float[1,2,3] x, float[2,1,3] w) => (float[1,2,6] y)"
    " { y = ConvTranspose<group=2, strides=[2], pads=[0,1]>(x, w) }",
)
linalg.fault(
    "CausalConvWithState",
    NO_CONVERTER,
    witness="(float[1,2,4] x, float[2,1,3] w) => (float[1,2,4] y, float[1,2,2] s)"
    " { y, s = CausalConvWithState(x, w) }",
)
