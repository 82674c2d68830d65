"""Contrib ops that the standard has since taken in, under the same name."""

from __future__ import annotations

from typing import Any

from tmpatch import RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.convolution import convolve_causally

rules = RuleSet("decompose-microsoft-standardized", "Contrib ops that became standard ones", "com.microsoft")


def _standard(op: str, opset: int, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    y: Tensor = ops.onnx(op, *inputs, outputs=1, opset=opset, domain="", **attributes)
    return y


@rules.rule("Trilu", 1, same_as_standard=True)
def trilu_of_onnxruntime(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return _standard("Trilu", 14, x, k, upper=upper)


@rules.rule("GatherND", 1, same_as_standard=True)
def gather_nd_of_onnxruntime(x: Tensor, indices: Tensor) -> Tensor:
    return _standard("GatherND", 13, x, indices.to(ops.I64))


@rules.rule("Range", 1, same_as_standard=True)
def range_of_onnxruntime(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    delta = ops.constant(1, start.dtype) if delta is None else delta
    return _standard("Range", 11, *(x.reshape([]) for x in (start, limit, delta)))


@rules.rule("GridSample", 1, same_as_standard=True)
def grid_sample_of_onnxruntime(
    x: Tensor, grid: Tensor, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    return _standard(
        "GridSample", 16, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )


@rules.rule("CausalConvWithState", 1, same_as_standard=True)
def causal_conv_of_onnxruntime(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
) -> list[Tensor]:
    if ndim != 1 or x.rank != 3 or (past is not None and past.rank != 3):
        raise Unsupported("it needs ndim=1 and operands of rank 3; export it as Concat, Conv and Slice")

    def swapped(signal: Tensor) -> Tensor:
        return signal.transpose([0, 2, 1]) if channels_last else signal

    past = None if past is None else swapped(past)
    results = convolve_causally(swapped(x), w, bias, past, activation=activation, dilation=dilation)
    return [swapped(each).to(x.dtype) for each in results]
