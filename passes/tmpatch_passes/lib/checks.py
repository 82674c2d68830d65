"""Checks of operands and attributes, which name what is wrong."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, ops


def check_rank(x: Tensor, name: str, *ranks: int) -> None:
    if x.rank not in ranks:
        raise InvalidModel(f"{name} is {x}, but must have rank {' or '.join(map(str, ranks))}")


def choice(name: str, value: str, *allowed: str) -> str:
    if value not in allowed:
        raise InvalidModel(f"{name} must be one of {', '.join(allowed)}, but is '{value}'")
    return value


def required(x: Tensor | None, name: str) -> Tensor:
    """For an input that follows an optional one, where a rule's signature cannot say so."""
    if x is None:
        raise InvalidModel(f"{name} is required")
    return x


def require_none(is_bad: Tensor, message: str) -> None:
    """A guard on data. It sums one axis, since IREE fails on a sum over several of which one is broadcast."""
    ops.require(is_bad.to(ops.I32).reshape([is_bad.size]).sum().item() < 1, message)
