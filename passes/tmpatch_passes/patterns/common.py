"""What several patterns are written with."""

from __future__ import annotations

from tmpatch import NotApplicable, Tensor, Term


def product(a: Term, b: Term, c: Term | float) -> Term:
    """Three factors, multiplied in any order."""
    return (a * b) * c | (a * c) * b | a * (b * c)


def quotient(x: Term, divisor: float) -> Term:
    return x / divisor | x * (1 / divisor)


def only_if(condition: object, otherwise: str = "") -> None:
    """Decline, with a remark if a reason is given. What is plainly another computation needs none."""
    if not condition:
        raise NotApplicable(otherwise) if otherwise else NotApplicable


def number(x: Tensor) -> float:
    only_if(x.is_constant and x.size == 1 and x.dtype.is_float)
    return float(x.numpy().item())


def is_per_channel(parameter: Tensor, x: Tensor) -> bool:
    """Whether it broadcasts to `x` with one value for each index of axis 1."""
    return (*[1] * (x.rank - parameter.rank), *parameter.shape) == (1, x.shape[1], *[1] * (x.rank - 2))
