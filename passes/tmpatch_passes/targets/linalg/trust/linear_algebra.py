"""What stock gets right and wrong of the ops in `standard/linear_algebra.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER, WIDE_FLOATS
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("MatMul")
def matmul(a: Tensor, b: Tensor) -> bool:
    same_batches = a.shape[:-2] == b.shape[:-2] or b.rank == 2 or (a.is_static and b.is_static)
    ranks_suit = min(a.rank, b.rank) >= 2 or a.rank == b.rank
    return a.dtype.is_float and ranks_suit and same_batches and 0 not in b.shape


linalg.fault(
    "MatMul",
    "stock fails on vectors, and does not broadcast a dynamic batch that turns out to be 1",
    witness="(float[3] a, float[2,3,4] b) => (float[2,4] y) { y = MatMul(a, b) }",
)


@linalg.converts("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, results: Sequence[Tensor]
) -> bool:
    if not a.dtype.is_float or a.rank != 2:
        return False
    if c is None:
        return alpha == 1
    return beta != 0 and not ops.broadcasts_at_run_time(c.shape, results[0].shape)


linalg.fault(
    "Gemm",
    "stock ignores alpha where there is no C",
    witness="(float[2,3] a, float[3,2] b) => (float[2,2] y) { y = Gemm<alpha=0.5>(a, b) }",
    opset=13,
)
linalg.fault(
    "GroupedMatMul",
    NO_CONVERTER,
    witness="""(float[2,3] x, float[2,3,4] w, int64[2,1] g = {1, 0}) => (float[2,1,4] y)
        { y = GroupedMatMul(x, w, g) }""",
)


@linalg.converts("Einsum")
def einsum(*inputs: Tensor, equation: str) -> bool:
    """One or two static float tensors and a written result, with no ellipsis, diagonal or broadcast size."""
    left, _, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    sizes = {pair for x, term in zip(inputs, terms) for pair in zip(term, x.shape)}
    return (
        len(inputs) <= 2
        and all(x.is_static and x.dtype in WIDE_FLOATS for x in inputs)
        and all(term.isalpha() and len(set(term)) == len(term) for term in [*terms, result])
        and len(sizes) == len(set("".join(terms)))
    )


linalg.fault(
    "Einsum",
    "stock fails on integers, scalars and implicit results, and is not trusted to reshape dynamic dims",
    witness='(float x) => (float y) { y = Einsum<equation="->">(x) }',
    opset=12,
)
linalg.fault(
    "Det",
    "stock eliminates without pivoting, and aborts on a zero",
    witness="(float[2,2] x = {0, 1, 1, 0}) => (float y) { y = Det(x) }",
)
