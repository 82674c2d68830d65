"""Contrib ops that the standard has since taken in, under the same name."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.stock import family

rules = family("decompose-microsoft-forerunners", "Contrib ops that became standard ones", "com.microsoft")

_REASON = "stock takes it for the standard's op, whatever the model's opset"


def _standard(op: str, opset: int, *inputs: Tensor | None, **attributes: object) -> Tensor:
    y: Tensor = ops.onnx(op, *inputs, outputs=1, opset=opset, domain="", **attributes)
    return y


@rules.rule("Trilu", 1, reason=_REASON, same_as_standard=True)
def trilu_of_onnxruntime(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return _standard("Trilu", 14, x, k, upper=upper)


@rules.rule("GatherND", 1, reason=_REASON, same_as_standard=True)
def gather_nd_of_onnxruntime(x: Tensor, indices: Tensor) -> Tensor:
    return _standard("GatherND", 13, x, indices.to(ops.I64))


@rules.rule("Range", 1, reason=_REASON, same_as_standard=True)
def range_of_onnxruntime(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    delta = ops.constant(1, start.dtype) if delta is None else delta
    return _standard("Range", 11, *(x.reshape([]) for x in (start, limit, delta)))


@rules.rule("GridSample", 1, reason=_REASON, same_as_standard=True)
def grid_sample_of_onnxruntime(
    x: Tensor, grid: Tensor, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    return _standard(
        "GridSample", 16, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )
