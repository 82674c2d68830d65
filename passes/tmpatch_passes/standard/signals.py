"""Fourier transforms, their windows, and the mel filter bank."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.fourier import cos_turns, transform
from tmpatch_passes.lib.interpolation import total

rules = RuleSet("decompose-onnx-signals", "DFT, STFT, the cosine windows and MelWeightMatrix")


def _positive(name: str, size: Size) -> Size:
    ops.require(size > 0, f"{name} must be positive")
    return size


def _signal(x: Tensor) -> Tensor:
    """A last axis of unknown size is made complex, so that both sizes take one path."""
    parts = x.shape[-1] if x.rank >= 2 else 0
    ops.require((parts > 0) & (parts < 3), f"the last axis of its signal must be 1 or 2 long, but it is {x}")
    x = x.to(ops.F64)
    if isinstance(parts, int):
        return x
    return ops.where(ops.arange(2) < parts, x[..., ops.minimum(ops.arange(2), parts - 1)], 0.0)


def _along_axis(x: Tensor, axis: int, dft_length: Tensor | None, inverse: int, onesided: int) -> Tensor:
    if x.axis(axis) == x.rank - 1:
        raise InvalidModel("its axis must not be the last, which holds the real and imaginary parts")
    x = ops.moveaxis(x, axis, -2)
    *lead, samples, parts = x.shape
    to_real = inverse and onesided
    length = 2 * (samples - 1) if to_real else samples
    length = length if dft_length is None else _positive("dft_length", dft_length.item())
    samples = ops.minimum(samples, length // 2 + 1 if to_real else length)
    x = ops.narrow(x, -2, 0, samples).reshape([ops.product(lead), samples, parts])
    if to_real:
        # Every bin stands for its mirror image too, unless it is its own.
        k = ops.arange(samples)[:, None]
        x = ops.where((k > 0) & (k * 2 < length), x * 2, x)
    y = transform(x, length, length // 2 + 1 if onesided and not inverse else length, 1 if inverse else -1)
    y = y[..., :1] if to_real else y
    y = y / length if inverse else y
    return ops.moveaxis(y.reshape([*lead, *y.shape[1:]]), -2, axis)


@rules.rule("DFT", 17)
def dft_by_attribute(
    x: Tensor, dft_length: Tensor | None = None, *, axis: int, inverse: int, onesided: int
) -> Tensor:
    return _along_axis(_signal(x), axis, dft_length, inverse, onesided)


@rules.rule("DFT", 20)
def dft(
    x: Tensor, dft_length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int, onesided: int
) -> Tensor:
    x, wanted = _signal(x), -2 if axis is None else axis.item()
    if isinstance(wanted, int):
        return _along_axis(x, wanted, dft_length, inverse, onesided)
    ops.require(
        (wanted >= -x.rank) & (wanted < x.rank) & (wanted % x.rank < x.rank - 1), "axis is out of range"
    )
    # Whichever axis it is, the tensor is [before, axis, after, parts].
    place, sizes = wanted % x.rank, x.shape[:-1]
    before = ops.product(ops.where(place > i, size, 1) for i, size in enumerate(sizes))
    after = ops.product(ops.where(place < i, size, 1) for i, size in enumerate(sizes))
    samples = sum(ops.equal(place, i) * size for i, size in enumerate(sizes))
    y = _along_axis(x.reshape([before, samples, after, x.shape[-1]]), 1, dft_length, inverse, onesided)
    shape = [ops.where(ops.equal(place, i), y.shape[1], size) for i, size in enumerate(sizes)]
    return y.reshape([*(sizes if y.shape[1] == samples else shape), y.shape[-1]])


@rules.rule("STFT", 17)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    if signal.rank not in (2, 3) or (window is not None and window.rank != 1):
        raise InvalidModel(
            f"it needs a [batch, samples, parts] signal and a 1-D window, not {signal} and {window}"
        )
    # onnxruntime also takes a real signal without its last axis.
    signal = _signal(signal[..., None] if signal.rank == 2 else signal)
    batch, length, parts = signal.shape
    if window is not None and (window.is_static or frame_length is None):
        length = window.shape[0]
        if frame_length is not None:
            ops.require(ops.equal(frame_length.item(), length), "frame_length is not the window's length")
    elif frame_length is not None:
        length = _positive("frame_length", frame_length.item())
    step = _positive("frame_step", frame_step.item())
    count = ops.maximum((signal.shape[1] - length) // step + 1, 0)
    frames = signal[:, ops.arange(count)[:, None] * step + ops.arange(length)]
    if window is not None:
        frames = frames * ops.with_shape(window, [length])[:, None]
    bins = length // 2 + 1 if onesided else length
    y = transform(frames.reshape([batch * count, length, parts]), length, bins, -1)
    return y.reshape([batch, count, bins, 2])


def _rounded(x: Tensor, code: int) -> Tensor:
    """Through float32 to an integer, so that what should be 1 is not cut to 0."""
    dtype = DType.from_onnx(code)
    return x.to(dtype) if dtype.is_float else x.to(ops.F32).to(dtype)


def _cosine_window(size: Tensor, periodic: int, code: int, coefficients: Sequence[float]) -> Tensor:
    length = size.item()
    ops.require(length >= 0, "its size must not be negative")
    period, i = ops.maximum(length if periodic else length - 1, 1), ops.arange(length)
    waves = total(cos_turns(i * k, period) * a for k, a in enumerate(coefficients[1:], 1))
    return _rounded(waves + coefficients[0], code)


@rules.rule("HannWindow", 17)
def hann_window(size: Tensor, *, output_datatype: int, periodic: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.5, -0.5])


@rules.rule("BlackmanWindow", 17)
def blackman_window(size: Tensor, *, output_datatype: int, periodic: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.42, -0.5, 0.08])


@rules.rule("HammingWindow", (17, 29))
def hamming_window(
    size: Tensor, *, output_datatype: int, periodic: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [alpha, -beta])


@rules.rule("MelWeightMatrix", 17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    filters, length = num_mel_bins.item(), _positive("dft_length", dft_length.item())
    ops.require(filters >= 0, "num_mel_bins must not be negative")
    low, high = (edge.reshape([]).to(ops.F64) + 700 for edge in (lower_edge_hertz, upper_edge_hertz))
    # Even steps in mels are even ratios of 700 Hz plus the frequency.
    hertz = low * ops.exp(ops.log(high / low) * ops.arange(filters + 2, ops.F64) / (filters + 2)) - 700
    edges = ops.floor(hertz * (length + 1) / _positive("sample_rate", sample_rate.item()))
    left, centre, right = (ops.narrow(edges, 0, start, filters) for start in range(3))
    j = ops.arange(length // 2 + 1, ops.F64)[:, None]
    rising, falling = (j - left) / ops.maximum(centre - left, 1), (right - j) / ops.maximum(right - centre, 1)
    weights = ops.where(ops.equal(j, centre), 1.0, ops.maximum(ops.where(j < centre, rising, falling), 0.0))
    return _rounded(weights, output_datatype)
