"""GELU.

exact:  x/2 · (1 + erf(x / √2))
tanh:   x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))
"""

from __future__ import annotations

import math

from tmpatch import Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import product, quotient


def _with_erf(x: Term) -> Term:
    return product(x, 1 + match.Erf(quotient(x, math.sqrt(2))), 0.5)


def _with_tanh(x: Term) -> Term:
    cubic = x**3 * 0.044715 | x * x * x * 0.044715 | x * product(x, x, 0.044715) | x * x * (x * 0.044715)
    return product(x, 1 + match.Tanh((x + cubic) * math.sqrt(2 / math.pi)), 0.5)


@pattern(_with_erf, _with_tanh, flag="fuse-gelu", optional=True)
def fuse_gelu(x: Tensor, *, matched: Match) -> Tensor:
    """Gelu, from its formula with Erf or with Tanh"""
    return ops.onnx("Gelu", x, approximate="tanh" if "Tanh" in matched else "none")
