"""Changes of sign that a target may spell in its own way."""

from __future__ import annotations

from tmpatch import Tensor, ops


@ops.spellable
def negated(x: Tensor) -> Tensor:
    """For a negation whose operand and users are the model's, and so can be anything."""
    return -x
