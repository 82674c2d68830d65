"""The ops that a pattern looks for, written as an expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any


def _binary(op: str, is_reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: Operation(op, (as_term(b), a) if is_reflected else (a, as_term(b)))


class Term:
    """Stands for a value. Its operators stand for ONNX's, and `a | b` for either."""

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __pow__, __matmul__ = _binary("Pow"), _binary("MatMul")

    def __neg__(self) -> Term:
        return Operation("Neg", (self,))

    def __or__(self, other: Term | float) -> Term:
        return Alternatives((self, as_term(other)))

    def roots(self) -> Iterator[Operation]:
        """The operations that can give its value."""
        return iter(())

    def operations(self) -> Iterator[Operation]:
        return iter(())


@dataclass(frozen=True)
class Variable(Term):
    """Any value, or an input that is left out."""

    name: str
    is_variadic: bool = False


@dataclass(frozen=True)
class Number(Term):
    """A constant of one element."""

    value: float


@dataclass(frozen=True, eq=False)
class Operation(Term):
    op: str
    operands: tuple[Term, ...]
    domain: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    output: int | None = None
    """None for the only output of a node that has no others."""

    def __getitem__(self, output: int) -> Operation:
        return replace(self, output=output)

    def roots(self) -> Iterator[Operation]:
        yield self

    def operations(self) -> Iterator[Operation]:
        yield self
        for operand in self.operands:
            yield from operand.operations()


@dataclass(frozen=True)
class Alternatives(Term):
    terms: tuple[Term, ...]

    def roots(self) -> Iterator[Operation]:
        return (root for term in self.terms for root in term.roots())

    def operations(self) -> Iterator[Operation]:
        return (each for term in self.terms for each in term.operations())


def as_term(x: Term | float) -> Term:
    if not isinstance(x, Term | int | float):
        raise TypeError(f"an operand in a pattern is a variable, an op or a number, not {x!r}")
    return x if isinstance(x, Term) else Number(x)


class _Ops:
    """`match.Conv(x, w, group=1)` stands for the result of such a node."""

    def __getattr__(self, op: str) -> Callable[..., Operation]:
        if op.startswith("_"):
            raise AttributeError(op)

        def operation(*operands: Term | float, domain: str = "", **attributes: Any) -> Operation:
            return Operation(op, tuple(map(as_term, operands)), domain, attributes)

        return operation


match = _Ops()
