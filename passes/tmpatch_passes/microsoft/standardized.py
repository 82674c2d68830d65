"""Contrib ops that the standard has since taken in, under the same name."""

from __future__ import annotations

from tmpatch import Tensor, Unsupported, ops
from tmpatch_passes.lib.convolution import convolve_causally
from tmpatch_passes.lib.stock import family

rules = family("decompose-microsoft-forerunners", "Contrib ops that became standard ones", "com.microsoft")

_REASON = "stock takes it for the standard's op, whatever the model's opset"


def _at_opset_10(graph: str) -> str:
    return f'<ir_version: 5, opset_import: ["": 10, "com.microsoft": 1]> witness {graph}'


def _standard(op: str, opset: int, *inputs: Tensor | None, **attributes: object) -> Tensor:
    y: Tensor = ops.onnx(op, *inputs, outputs=1, opset=opset, domain="", **attributes)
    return y


@rules.rule(
    "Trilu",
    1,
    reason=_REASON,
    witness=_at_opset_10("(float[2,3] x) => (float[2,3] y) { y = com.microsoft.Trilu(x) }"),
    same_as_standard=True,
)
def trilu_of_onnxruntime(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return _standard("Trilu", 14, x, k, upper=upper)


@rules.rule(
    "GatherND",
    1,
    reason=_REASON,
    witness=_at_opset_10(
        "(float[2,3] x, int32[1,1] i = {1}) => (float[1,3] y) { y = com.microsoft.GatherND(x, i) }"
    ),
    same_as_standard=True,
)
def gather_nd_of_onnxruntime(x: Tensor, indices: Tensor) -> Tensor:
    return _standard("GatherND", 13, x, indices.to(ops.I64))


@rules.rule(
    "Range",
    1,
    reason=_REASON,
    witness=_at_opset_10("(int32 a = {1}, int32 b = {4}) => (int32[?] y) { y = com.microsoft.Range(a, b) }"),
    same_as_standard=True,
)
def range_of_onnxruntime(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    delta = ops.constant(1, start.dtype) if delta is None else delta
    return _standard("Range", 11, *(x.reshape([]) for x in (start, limit, delta)))


@rules.rule(
    "GridSample",
    1,
    reason=_REASON,
    witness="(float[1,1,3,3] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)"
    ' { y = com.microsoft.GridSample<padding_mode="border">(x, grid) }',
    same_as_standard=True,
)
def grid_sample_of_onnxruntime(
    x: Tensor, grid: Tensor, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    return _standard(
        "GridSample", 16, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )


@rules.rule(
    "CausalConvWithState",
    1,
    reason="stock has no converter",
    witness="(float[1,2,4] x, float[2,1,3] w) => (float[1,2,4] y, float[1,2,2] s)"
    " { y, s = com.microsoft.CausalConvWithState(x, w) }",
    same_as_standard=True,
)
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
