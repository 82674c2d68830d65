"""Products of matrices, and the determinant."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw, recipe
from tmpatch_passes.recipes.lib.products import matmul_shapes


@recipe("MatMul")
def matmul(d: Draw) -> None:
    left, right = matmul_shapes(d)
    if d.chance(0.06):  # A half-precision accumulator stalls on this.
        d.node(d.values([2, 3000], d.dtype(), 0.9, 1.1), d.values([3000, 1], d.dtype(), 0.9, 1.1))
    else:
        d.node(d.values(left, d.dtype()), d.values(right, d.dtype()))


@recipe("Gemm")
def gemm(d: Draw) -> None:
    dtype = d.dtype()
    m, k, n = d.shape(3, 3)
    trans_a, trans_b = d.flag(), d.flag()
    left, result = [k, m] if trans_a else [m, k], [m, n]
    if d.version >= 29 and d.chance():
        left, result = d.pick(([k], [n]), ([2, *left], [2, m, n]))
    bias = d.pick(result, [n], []) if d.has("broadcast") else d.broadcastable(result)
    factors = (2.0, 0.5, -1.5, 0.0, 1.0) if dtype in FLOATS else (1.0, 2.0, 3.0)
    a, b, c = d.values(left, dtype), d.values([n, k] if trans_b else [k, n], dtype), d.values(bias, dtype)
    alpha, beta = d.maybe(d.pick(*factors)), d.maybe(d.pick(*factors))
    d.node(
        a,
        b,
        d.maybe(c, 0.7 if d.version >= 11 else 1),
        alpha=alpha,
        beta=beta,
        transA=trans_a,
        transB=trans_b,
        broadcast=1 if bias != result else d.flag(),
    )
    if d.has("broadcast"):
        product = (a.T if trans_a else a).astype(float) @ (b.T if trans_b else b)
        d.expect(
            (product * (1 if alpha is None else alpha) + c * (1 if beta is None else beta)).astype(dtype)
        )


@recipe("GroupedMatMul")
def grouped_matmul(d: Draw) -> None:
    dtype, transposed = d.dtype(), d.flag()
    (m, s), (g, k, n) = d.shape(2, 2), d.integers(3, 1, 4)
    d.node(
        d.values([m, k], dtype),
        d.values([g, n, k] if transposed else [g, k, n], dtype),
        d.values([m, s], d.dtype(2), 0, g - 1),
        d.maybe(d.values([g, n], dtype)),
        transB=transposed,
    )


@recipe("Einsum")
def einsum(d: Draw) -> None:
    sizes = dict(zip("ijkB", d.integers(4, 1, 3)))
    batch = d.integers(d.integer(0, 2), 1, 3) if d.chance(0.3) else None
    terms = []
    for _ in range(d.pick(1, 2, 2, 2, 3)):
        rank = d.pick(0, 1, 2, 2, 2, 3, 3)
        picked = d.integers(rank, 0, 3) if d.chance(0.2) else d.sample(4, rank)
        terms.append("".join("ijkB"[i] for i in picked))
    used = sorted(set("".join(terms)))
    result = "".join(used[i] for i in d.sample(len(used), d.integer(0, len(used))))
    dots = "" if batch is None else "..."
    equation = d.pick(",", ", ").join(dots + term for term in terms)
    if not equation or d.chance(0.75):
        equation += d.pick("->", " -> ") + dots + result
    shapes = [[d.pick(n, n, n, 1) for n in batch or []] + [sizes[c] for c in term] for term in terms]
    bound = 1 if d.dtype().itemsize == 1 else 2
    d.node(*(d.values(shape, d.dtype(), -bound, bound) for shape in shapes), equation=equation)


@recipe("Det")
def det(d: Draw) -> None:
    n = d.integer(1, 5)
    x = d.values([*d.shape(0, 2, empty=False), n, n], np.float64, -0.5, 0.5) + 2 * np.eye(n)
    if d.chance(0.3):
        x = np.triu(x)  # With the rows shuffled, this needs pivoting.
    d.node(x[..., d.sample(n, n), :].astype(d.dtype()))
