"""What stock gets right and wrong of the ops in `standard/signals.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

_WINDOW_REASON = "for an integer type, stock cuts the peak to 0, or crashes"


def _window_witness(op: str) -> str:
    return f"(int64 n = {{5}}) => (int32[?] y) {{ y = {op}<output_datatype=6, periodic=0>(n) }}"


linalg.fault(
    "DFT",
    "stock does not convert this opset",
    witness="(float[1,4,1] x) => (float[1,4,2] y) { y = DFT(x) }",
    rule="dft_by_attribute",
)
linalg.fault(
    "DFT",
    "stock does not lower it to linalg",
    witness="(float[1,4,1] x) => (float[1,4,2] y) { y = DFT(x) }",
    rule="dft",
)


@linalg.converts("STFT")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
    results: Sequence[Tensor],
) -> bool:
    is_real = signal.dtype is ops.F32 and signal.shape[2:] == (1,)
    has_window = window is not None and window.is_static and window.size != 1
    are_literal = frame_step.is_literal and (frame_length is None or frame_length.is_literal)
    return is_real and bool(onesided) and has_window and are_literal and results[0].shape[1] != 0


linalg.fault(
    "STFT",
    "stock fails on complex signals, and on most forms but the usual one",
    witness="(float[1,8,2] x, float[4] w) => (float[1,3,4,2] y) <int64 step = {2}>"
    " { y = STFT<onesided=0>(x, step, w) }",
)


@linalg.converts("HannWindow", "BlackmanWindow")
def cosine_window(size: Tensor, *, output_datatype: int) -> bool:
    return output_datatype == ops.F32.code


linalg.fault("HannWindow", _WINDOW_REASON, witness=_window_witness("HannWindow"))
linalg.fault("BlackmanWindow", _WINDOW_REASON, witness=_window_witness("BlackmanWindow"))


@linalg.converts("HammingWindow")
def hamming_window(
    size: Tensor, *, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> bool:
    return output_datatype == ops.F32.code and (alpha, beta) == (25 / 46, 21 / 46)


linalg.fault(
    "HammingWindow",
    "stock ignores alpha and beta",
    witness="(int64 n = {4}) => (float[?] y) { y = HammingWindow<alpha=0.7, beta=0.3>(n) }",
)
linalg.fault(
    "MelWeightMatrix",
    "stock needs static sizes, and misplaces filters that are narrower than a bin",
    witness="(int64 m = {4}, int64 n = {16}, int64 r = {8000}, float lo = {0}, float hi = {3800})"
    " => (float[?,?] y) { y = MelWeightMatrix(m, n, r, lo, hi) }",
)
