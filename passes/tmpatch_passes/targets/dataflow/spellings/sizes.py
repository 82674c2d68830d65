"""Neither lowering can read an integer out of a tensor, so formulas over such integers are computed on tensors."""

from __future__ import annotations

from collections.abc import Callable

from tmpatch import Dim, NotApplicable, Size, Tensor, ops
from tmpatch.targets import Atom, leaf, plain, read_ints
from tmpatch_passes.targets.dataflow.target import dataflow


def _broadcast(a: Tensor, b: Tensor) -> Tensor:
    return ops.where(ops.equal(a, 1), b, a)


def _equal(a: Tensor, b: Tensor) -> Tensor:
    return ops.equal(a, b).to(ops.I64)


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "sum": lambda a: a,
    "where": ops.where,
    "broadcast": _broadcast,
    "less": lambda a, b: (a < b).to(ops.I64),
    "equal": _equal,
    "floordiv": lambda a, b: a // b,
    "min": ops.minimum,
    "max": ops.maximum,
}


@dataflow.spells(read_ints)
def ints_as_elements(x: Tensor) -> list[Size]:
    """Each Dim remembers its tensor."""
    if not isinstance(x.size, int):
        raise NotApplicable
    held = ops.I64 if x.dtype.is_float else x.dtype
    wide = x.to(ops.I64)
    return [leaf("element", (wide, i), int(held.lowest), int(held.highest)) for i in range(x.size)]


@dataflow.spells("prim.NumToTensor.Scalar")
def as_scalar(size: Size, **_: object) -> Tensor:
    if isinstance(size, Dim) and size.is_of_sizes:
        raise NotApplicable
    return _computed(size, {})


def _computed(size: Size, done: dict[Atom, Tensor]) -> Tensor:
    if not isinstance(size, Dim):
        return ops.constant(int(size))
    total = None
    for monomial, coefficient in size.terms.items():
        term: Tensor | int = coefficient
        for atom in monomial:
            if atom not in done:
                done[atom] = _atom(atom, done)
            term = done[atom] * term
        total = term if total is None else total + term
    assert isinstance(total, Tensor)
    return total


def _atom(atom: Atom, done: dict[Atom, Tensor]) -> Tensor:
    if atom.kind == "element":
        x, index = atom.args
        # Without the elements that are known of it, one of which is this very atom.
        return Tensor(x.shape, x.dtype, x.value).reshape([x.size])[index]
    if atom.is_of_sizes or atom.kind not in _OPERATIONS:
        return plain("prim.NumToTensor.Scalar", Dim({(atom,): 1}), shape=[], dtype=ops.I64)
    return _OPERATIONS[atom.kind](*(_computed(operand, done) for operand in atom.args))
