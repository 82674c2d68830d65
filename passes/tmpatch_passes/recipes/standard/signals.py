"""Fourier transforms, their windows, and the mel filter bank."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw, recipe, type_code


@recipe("DFT")
def dft(d: Draw) -> None:
    shape = [d.integer(1, 2), *d.integers(d.integer(1, 2), 2, 6)]
    axis = d.integer(1, len(shape) - 1)
    inverse, onesided = d.flag(), d.flag()
    parts = (2 if inverse else 1) if onesided else d.pick(1, 2)
    default = 1 if d.version == 17 else len(shape) - 1
    d.node(
        d.values([*shape, parts], d.dtype(), -1, 1),
        dft_length=d.maybe(np.array(d.integer(2, 8), d.dtype(1))),
        axis=None if axis == default and d.chance() else d.signed(axis, len(shape) + 1),
        inverse=inverse,
        onesided=onesided,
    )


@recipe("STFT")
def stft(d: Draw) -> None:
    dtype, index = d.dtype(), d.dtype(1)
    frame, onesided = d.integer(2, 6), d.flag()
    signal = d.values(
        [d.integer(1, 2), frame + d.integer(0, 8), d.pick(1, 2) if onesided == 0 else 1], dtype, -1, 1
    )
    window = d.maybe(d.values([frame], dtype, 0, 1), 0.7)
    d.node(
        signal,
        frame_step=np.array(d.integer(1, 4), index),
        window=window,
        onesided=onesided,
        frame_length=d.maybe(np.array(frame, index), 1 if window is None else 0.5),
    )


@recipe("BlackmanWindow HammingWindow HannWindow")
def cosine_window(d: Draw) -> None:
    d.node(
        size=np.array(d.integer(2, 12), d.dtype()),
        periodic=d.flag(),
        alpha=d.maybe(0.6),
        beta=d.maybe(0.3),
        output_datatype=d.maybe(type_code(d.dtype("T2", FLOATS))),
    )


@recipe("MelWeightMatrix")
def mel_weight_matrix(d: Draw) -> None:
    index, real = d.dtype(0), d.dtype(3)
    d.node(
        num_mel_bins=np.array(d.integer(1, 8), index),
        dft_length=np.array(d.pick(8, 16, 31), index),
        sample_rate=np.array(d.pick(8000, 8192), index),
        lower_edge_hertz=np.array(d.pick(0, 100), real),
        upper_edge_hertz=np.array(d.pick(2304, 3840), real),
        output_datatype=d.maybe(type_code(d.dtype("T3", FLOATS))),
    )
