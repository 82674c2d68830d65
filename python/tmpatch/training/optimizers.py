"""The optimizers, with the formulas and the defaults of PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tmpatch.errors import TmpatchError
from tmpatch.training.nodes import Term

Update = Callable[..., Sequence[Term]]
"""From a weight, its gradient and what the optimizer keeps for it, to their new values but the gradient's."""


@dataclass(frozen=True)
class Optimizer:
    learning_rate: float = 1e-3
    weight_decay: float = 0.0

    @property
    def slots(self) -> Sequence[str]:
        """What it keeps for each weight. Each starts at 0."""
        raise NotImplementedError

    def update(self, rate: Term, step: Term) -> Update:
        """`step` counts from 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        if self.nesterov and not self.momentum:
            raise TmpatchError("nesterov needs a momentum")

    @property
    def slots(self) -> Sequence[str]:
        return ["velocity"] if self.momentum else []

    def update(self, rate: Term, step: Term) -> Update:
        def update(w: Term, g: Term, velocity: Term | None = None) -> list[Term]:
            g = g + w * self.weight_decay if self.weight_decay else g
            if velocity is None:
                return [w - g * rate]
            velocity = velocity * self.momentum + g
            return [w - (g + velocity * self.momentum if self.nesterov else velocity) * rate, velocity]

        return update


@dataclass(frozen=True)
class Adam(Optimizer):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        if max(self.beta1, self.beta2) >= 1:
            raise TmpatchError("beta1 and beta2 must be below 1")

    @property
    def slots(self) -> Sequence[str]:
        return ["first_moment", "second_moment"]

    def decayed(self, w: Term, g: Term, rate: Term) -> tuple[Term, Term]:
        return w, g + w * self.weight_decay

    def update(self, rate: Term, step: Term) -> Update:
        size, correction = rate / (1 - self.beta1**step), (1 - self.beta2**step).apply("Sqrt")

        def update(w: Term, g: Term, first: Term, second: Term) -> list[Term]:
            w, g = self.decayed(w, g, rate) if self.weight_decay else (w, g)
            first = first * self.beta1 + g * (1 - self.beta1)
            second = second * self.beta2 + g * g * (1 - self.beta2)
            return [w - first * size / (second.apply("Sqrt") / correction + self.epsilon), first, second]

        return update


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2

    def decayed(self, w: Term, g: Term, rate: Term) -> tuple[Term, Term]:
        return w * (1 - rate * self.weight_decay), g


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW}


def choose_optimizer(name: str, settings: dict[str, Any]) -> Optimizer:
    if name not in OPTIMIZERS:
        raise TmpatchError(f"unknown optimizer {name!r}; choose from {', '.join(OPTIMIZERS)}")
    known = [field.name for field in fields(OPTIMIZERS[name])]
    for key, value in settings.items():
        if key not in known:
            raise TmpatchError(f"{name} has no setting {key!r}; it has {', '.join(known)}")
        require_amount(key, value)
    return OPTIMIZERS[name](**settings)


def require_amount(name: str, value: Any) -> None:
    if not hasattr(value, "__float__") or not 0 <= value < math.inf:
        raise TmpatchError(f"{name} must be a number of at least 0, not {value!r}")


def clipped(gradients: Sequence[Term], max_norm: float) -> list[Term]:
    """Scaled alike, so that the norm of them all is at most `max_norm`."""
    first, *others = (g.apply("ReduceSumSquare", keepdims=0) for g in gradients)
    factor = (max_norm / (first.apply("Sum", *others).apply("Sqrt") + 1e-6)).apply("Min", 1)
    return [g * factor for g in gradients]
