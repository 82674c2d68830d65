"""Quantised convolutions and products as TOSA's own: on int8, with zero points, and summed in int32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import NotApplicable, Size, Tensor, ops
from tmpatch.targets import Value, plain, scalar_op, type_text
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.convolution import checked_weights
from tmpatch_passes.lib.quantization import as_signed, per_channel, per_row, scalar
from tmpatch_passes.lib.windows import Ints, Slide, counts, slides
from tmpatch_passes.targets.tosa.spellings.windows import has_convolution
from tmpatch_passes.targets.tosa.target import tosa


def _are_bytes(*codes: Tensor) -> bool:
    return all(x.dtype in (ops.U8, ops.I8) and 0 not in x.shape for x in codes)


def _split(zero: Tensor) -> tuple[int, Tensor | None]:
    """TOSA's zero point is one constant. Any other is taken off afterwards."""
    if zero.is_constant and (zero.load() == zero.load().flat[0]).all():
        return int(zero.load().flat[0]), None
    return 0, zero


def _with_zero(codes: Tensor, zero: int) -> Value:
    type = type_text(codes.shape, ops.I8).replace("si8", "!torch.qint8")
    return scalar_op("_make_per_tensor_quantized_tensor", codes, 1.0, zero, type=type)


@tosa.spells(quantization.integer_product)
def integer_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    if not _are_bytes(a, b) or a.rank < 2 or b.rank < 2:
        raise NotApplicable
    a, a_zero = as_signed(
        ops.with_shape(a, [*a.shape[:-1], b.shape[-2]]), None if a_zero is None else per_row(a_zero)
    )
    b, b_zero = as_signed(b, b_zero)
    (a_own, a_rest), (b_own, b_rest) = _split(a_zero), _split(b_zero)
    batch, (rows, depth), columns = (
        ops.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
        a.shape[-2:],
        b.shape[-1],
    )
    if b.rank == 2:
        left, right = a.reshape([1, ops.product(a.shape[:-1]), depth]), b[None]
    else:
        left, right = (
            ops.broadcast_to(x, batch + x.shape[-2:]).reshape([ops.product(batch), *x.shape[-2:]])
            for x in (a, b)
        )
    shape = (*left.shape[:2], columns)
    sums = plain("bmm", _with_zero(left, a_own), _with_zero(right, b_own), shape=shape, dtype=ops.I32)
    sums = sums.reshape([*batch, rows, columns])
    if a_rest is not None:
        sums = sums - a_rest * (b.to(ops.I32) - b_own).sum(-2, keepdims=True)
    if b_rest is not None:
        sums = sums - b_rest * (a.to(ops.I32).sum(-1, keepdims=True) - a_zero * depth)
    return ops.with_shape(sums, [*batch, rows, columns])


@tosa.spells(quantization.integer_convolution)
def integer_convolution(
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    *,
    group: int,
    kernel_shape: Ints,
    **placing: Any,
) -> Tensor:
    w = checked_weights(x, w, kernel_shape, group)
    window = slides(x.shape[2:], w.shape[2:], **placing)
    if not _are_bytes(x, w) or not has_convolution(x, w, group) or not all(s.has_static_pads for s in window):
        raise NotApplicable
    x = ops.with_shape(x, (x.shape[0], w.shape[1] * group, *x.shape[2:]))
    x, x_zero = as_signed(x, None if x_zero is None else scalar(x_zero))
    w, w_zero = as_signed(w, w_zero)
    (x_own, x_rest), (w_own, w_rest) = _split(x_zero), _split(w_zero)
    pads = [slide.before for slide in window]
    if x_rest is not None or not all(slide.is_symmetric for slide in window):
        x, pads = ops.pad(x, [(s.before, s.after) for s in window], x_zero.to(ops.I8)), [0] * len(window)
    sums = _convolved(x, x_own, w, w_own, window, pads, group)
    if x_rest is not None:
        sums = sums - x_rest * per_channel((w.to(ops.I32) - w_own).sum(range(1, w.rank)), 1, sums)
    if w_rest is not None:
        totals = _convolved(x, x_own, ops.full(w.shape, 1, ops.I8), 0, window, pads, group)
        totals = totals if x_rest is None else totals - x_rest * ops.product(w.shape[1:])
        sums = sums - per_channel(w_rest, 1, sums) * totals
    return sums


def _convolved(
    x: Tensor, x_zero: int, w: Tensor, w_zero: int, window: Sequence[Slide], pads: Sequence[Size], group: int
) -> Tensor:
    shape = (x.shape[0], w.shape[0], *counts(window))
    if len(window) == 1:
        tall = [Slide(1, 1, 1, 1, 0, 0), *window]
        return _convolved(x[:, :, None], x_zero, w[:, :, None], w_zero, tall, [0, *pads], group).reshape(
            shape
        )
    placing = (
        [s.stride for s in window],
        list(pads),
        [s.dilation for s in window],
        False,
        [0] * len(window),
        group,
    )
    return plain(
        "convolution",
        _with_zero(x, x_zero),
        _with_zero(w, w_zero),
        None,
        *placing,
        shape=shape,
        dtype=ops.I32,
    )
