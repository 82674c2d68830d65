"""Integers known only at run time, kept as formulas so that equal sizes can be proved equal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

from tmpatch.errors import InvalidModel, Unsupported

LARGEST_SIZE = 1 << 48
_MODEST = 1 << 24
_MOST_TERMS = 16
_MOST_FLAGS = 8
_DEEPEST = 20
_HEAVIEST = 4000
_DEEPEST_SHOWN = 3
_MOST_CASES = 4
"""How many atoms a proof may look into, one inside another. Each can double its work."""
_serials = itertools.count()


def now() -> int:
    """A moment to compare with `Dim.born`."""
    return next(_serials)


class Atom:
    """A factor that no formula explains: a leaf (`size`, `item`), or an operation on formulas."""

    __slots__ = (
        "args",
        "born",
        "depth",
        "derived",
        "high",
        "is_of_sizes",
        "kind",
        "low",
        "name",
        "serial",
        "weight",
    )

    def __init__(self, kind: str, args: tuple[Any, ...], low: int, high: int, name: str = "") -> None:
        self.kind, self.args, self.low, self.high, self.name = kind, args, low, high, name
        self.born = self.serial = now()
        self.is_of_sizes = kind == "size"
        # Of its formula, written out: how deep it nests, and how many atoms it has.
        self.depth = self.weight = 1
        self.derived: dict[tuple[str, tuple[Size, ...]], Dim] = {}


Monomial: TypeAlias = tuple[Atom, ...]


class Dim:
    """A polynomial in atoms.

    `a == b` says whether the two are provably equal. `<` and its kin give a bool where that is provable, and
    else a Dim that is 0 or 1 at run time, for `ops.where`.
    """

    __slots__ = ("_hash", "born", "high", "low", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: [atom.serial for atom in term[0]]))
        self._hash = hash(tuple(self.terms.items()))
        self.born = max(atom.born for monomial in terms for atom in monomial)
        self.low = self.high = 0
        for monomial, coefficient in terms.items():
            low = high = coefficient
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
            self.low, self.high = self.low + low, self.high + high

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing more."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    @property
    def is_of_sizes(self) -> bool:
        """Whether it is made of tensors' sizes and modest numbers alone."""
        return all(abs(c) < _MODEST and all(atom.is_of_sizes for atom in m) for m, c in self.terms.items())

    @property
    def is_overgrown(self) -> bool:
        """Whether to forget this formula and read the size off its tensor, so that no network is too deep."""
        atoms = [atom for monomial in self.terms for atom in monomial]
        return (
            len(atoms) > 4 * _MOST_TERMS
            or sum(atom.weight for atom in atoms) > _HEAVIEST
            or any(atom.depth > _DEEPEST for atom in atoms)
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Dim) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise Unsupported(
            "it needs a size or value that is known only at run time; try pinning it with --dim"
        )

    def __repr__(self) -> str:
        return (self.atom and self.atom.name) or "?"

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _polynomial(terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        if (
            min(len(self.terms), len(_terms(other))) > 1
            and len(self.terms) * len(_terms(other)) > _MOST_TERMS
        ):
            return derive("sum", (self,), *_lasting_bounds(self)) * other
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.serial))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __and__(self, other: Size) -> Size:
        return _bitwise_and(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __or__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        return maximum(self, other) if _is_flag(self) and _is_flag(other) else self + other - (self & other)

    __rand__, __ror__ = __and__, __or__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Dim) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other if isinstance(other, int | Dim) else NotImplemented

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __lt__(self, other: Size) -> Size:
        return less(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __gt__(self, other: Size) -> Size:
        return less(other, self) if isinstance(other, int | Dim) else NotImplemented

    def __le__(self, other: Size) -> Size:
        return 1 - less(other, self) if isinstance(other, int | Dim) else NotImplemented

    def __ge__(self, other: Size) -> Size:
        return 1 - less(self, other) if isinstance(other, int | Dim) else NotImplemented


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def leaf(kind: str, args: tuple[Any, ...], low: int = 0, high: int = LARGEST_SIZE, name: str = "") -> Dim:
    """A new unknown: `size` of (value, axis), `item` of (value,), or `element` of (tensor, index)."""
    return Dim({(Atom(kind, args, low, high, name),): 1})


def bounds(size: Size) -> tuple[int, int]:
    return (size.low, size.high) if isinstance(size, Dim) else (size, size)


def as_axis(size: Size) -> Size:
    """The same formula, as the size of a tensor that exists: so it is not negative, whatever its terms allow."""
    if isinstance(size, Dim) and size.low < 0:
        size = Dim(size.terms)
        size.low = 0
    return size


def plain(size: Size) -> Size:
    """The formula alone, without what `as_axis` adds."""
    return _polynomial(_terms(size))


def names_in(size: Size) -> set[str]:
    """The named dims that a size depends on."""
    atoms = [atom for monomial in _terms(size) for atom in monomial]
    inner = [names_in(argument) for atom in atoms if atom.depth > 1 for argument in atom.args]
    return {atom.name for atom in atoms if atom.name}.union(*inner)


def is_zero_with(size: Size, other: Size) -> bool:
    """Whether `size` is provably 0 wherever `other` is."""
    if size == 0 or not isinstance(other, Dim):
        return size == 0 or other != 0
    if len(other.terms) > 1:
        return _exact_quotient(size, other) is not None
    return all(set(*other.terms) <= set(monomial) for monomial in _terms(size))


def spell(size: Size) -> str:
    """For a message: the formula where it is short and its dims have names, and else `?`."""
    if not isinstance(size, Dim):
        return str(size)
    terms = []
    for monomial, coefficient in sorted(size.terms.items(), key=lambda term: not term[0]):
        factors = [str(coefficient)] * (coefficient != 1 or not monomial) + list(map(_spell_atom, monomial))
        terms.append("*".join(factors))
    text = " + ".join(terms).replace("+ -", "- ")
    return "?" if "?" in text else text


def _spell_atom(atom: Atom) -> str:
    if atom.name or not 1 < atom.depth <= _DEEPEST_SHOWN:
        return atom.name or "?"
    return f"{atom.kind}({', '.join(map(spell, atom.args))})"


def is_data(size: Size) -> bool:
    """Whether this can be any int64, so that arithmetic on it may wrap, which formulas never do."""
    low, high = bounds(size)
    return low == -(1 << 63) or high == (1 << 63) - 1


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def less(a: Size, b: Size) -> Size:
    if bounds(a)[1] < bounds(b)[0] or _never_above(a - b, -1):
        return True
    return not at_most(b, a) and derive("less", (a, b), 0, 1)


def equal(a: Size, b: Size) -> Size:
    if bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0]:
        return False
    low, high = bounds(a - b)
    return low == high == 0 or (low <= 0 <= high and derive("equal", (a, b), 0, 1))


def where(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int) or a == b:
        return a if a == b or condition else b
    # An atom of its own keeps products of choices from multiplying out.
    (a_low, a_high), (b_low, b_high) = _lasting_bounds(a), _lasting_bounds(b)
    return derive("where", (condition, a, b), min(a_low, b_low), max(a_high, b_high))


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    return derive("min", in_order(a, b), *map(min, zip(_lasting_bounds(a), _lasting_bounds(b))))


def maximum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return b
    if at_most(b, a):
        return a
    return derive("max", in_order(a, b), *map(max, zip(_lasting_bounds(a), _lasting_bounds(b))))


def at_most(a: Size, b: Size) -> bool:
    return bounds(a)[1] <= bounds(b)[0] or _never_above(a - b, 0)


def learn(condition: Dim) -> None:
    """The condition holds from now on. If it caps one tensor's size, later proofs know that."""
    if operands := operands_of(condition, "less"):
        excess = operands[0] - operands[1] + 1
    elif operands := operands_of(1 - condition, "less"):
        excess = operands[1] - operands[0]
    else:
        return
    cap = -_terms(excess).get((), 0)
    size = excess + cap
    if isinstance(size, Dim) and (atom := size.atom) and atom.kind == "size" and cap > atom.low:
        atom.high = min(atom.high, cap)


def _never_above(size: Size, limit: int, cases: int = _MOST_CASES) -> bool:
    """`bounds` takes atoms as unrelated. This puts in what they stand for, so that terms cancel."""
    low, high = bounds(size)
    if high <= limit or low > limit or not cases:
        return high <= limit
    linear = [(m[0], c) for m, c in _terms(size).items() if len(m) == 1 and _can_be_opened(m[0])]
    if not linear:
        return False

    def needs_both(atom: Atom, factor: int) -> bool:
        return atom.kind == ("max" if factor > 0 else "min")

    # Splitting into cases loses nothing, so it comes before choosing one.
    atom, factor = max(linear, key=lambda term: (needs_both(*term), term[0].serial))
    rest = size - Dim({(atom,): factor})
    if atom.kind == "floordiv":
        dividend, divisor = atom.args
        scaled = rest * divisor + factor * (dividend if factor > 0 else dividend - divisor + 1)
        return _never_above(scaled, limit * divisor + divisor - 1, cases - 1)
    proofs = (_never_above(rest + factor * operand, limit, cases - 1) for operand in atom.args)
    return all(proofs) if needs_both(atom, factor) else any(proofs)


def _can_be_opened(atom: Atom) -> bool:
    return atom.kind in ("min", "max") or (atom.kind == "floordiv" and isinstance(atom.args[1], int))


def _lasting_bounds(size: Size) -> tuple[int, int]:
    """Without what `as_axis` adds, since an atom outlives the branch in which that tensor exists."""
    return bounds(plain(size))


def operands_of(size: Size, kind: str) -> tuple[Size, ...]:
    atom = size.atom if isinstance(size, Dim) else None
    return atom.args if atom and atom.kind == kind else ()


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def _polynomial(terms: dict[Monomial, int]) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


def in_order(a: Size, b: Size) -> tuple[Size, ...]:
    return tuple(
        sorted((a, b), key=lambda x: [([atom.serial for atom in m], c) for m, c in _terms(x).items()])
    )


def derive(kind: str, args: tuple[Size, ...], low: int, high: int) -> Dim:
    """The one atom for this operation. It is kept with its newest operand, and so freed with the model."""
    atoms = [atom for arg in args for monomial in _terms(arg) for atom in monomial]
    known = max(atoms, key=lambda atom: atom.serial).derived
    if (kind, args) not in known:
        atom = Atom(kind, tuple(map(plain, args)), low, high)
        atom.depth = 1 + max(operand.depth for operand in atoms)
        atom.weight = 1 + sum(operand.weight for operand in atoms)
        atom.born = max(operand.born for operand in atoms)
        atom.is_of_sizes = all(x.is_of_sizes if isinstance(x, Dim) else abs(x) < _MODEST for x in args)
        known[kind, args] = Dim({(atom,): 1})
    return known[kind, args]


def _is_flag(size: Size) -> bool:
    """Whether it is always 0 or 1. The bounds of a formula in flags, such as a - a * b, may not show that."""
    low, high = bounds(size)
    if low >= 0 and high <= 1:
        return True
    atoms = list({atom for monomial in _terms(size) for atom in monomial})
    if len(atoms) > _MOST_FLAGS or any(atom.low < 0 or atom.high > 1 for atom in atoms):
        return False
    choices = (set(itertools.compress(atoms, bits)) for bits in itertools.product((0, 1), repeat=len(atoms)))
    return all(sum(c for m, c in _terms(size).items() if true.issuperset(m)) in (0, 1) for true in choices)


def _bitwise_and(a: Dim, b: Size) -> Size:
    if _is_flag(a) or _is_flag(b):
        return (a if _is_flag(a) else a % 2) * (b if _is_flag(b) else b % 2)
    if isinstance(b, Dim):
        raise Unsupported("& and | cannot combine two sizes that are known only at run time; use tensors")
    if b < 0:
        return a - (a & ~b)
    lowest = b & -b
    above = (b + lowest) & -(b + lowest)  # the bit that ends the mask's lowest run of ones
    return a % above - a % lowest + (a & b - above + lowest)


def _floordiv(a: Size, b: Size) -> Size:
    if isinstance(b, Dim):
        exact = _exact_quotient(a, b)
        if exact is not None:
            return exact
        low, high = _lasting_bounds(a)
        reach = max(-low, high)
        return derive("floordiv", (a, b), 0 if min(low, _lasting_bounds(b)[0]) >= 0 else -reach, reach)
    if b == 0:
        raise InvalidModel("a size is divided by zero")
    if b < 0:
        return -a // -b
    whole = _polynomial({m: c // b for m, c in _terms(a).items() if not m or c % b == 0})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    # One spelling for a division that rounds up, and for one division after another.
    if all(c < 0 for m, c in rest.terms.items() if m):
        return whole - (b - 1 - rest) // b
    offset = rest.terms.get((), 0)
    inner = operands_of(rest - offset, "floordiv")
    if inner and isinstance(inner[1], int):
        return whole + (inner[0] + offset * inner[1]) // (inner[1] * b)
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + _polynomial({m: c // common for m, c in rest.terms.items()}) // (b // common)
    return whole + derive("floordiv", (rest, b), rest.low // b, rest.high // b)


def _exact_quotient(a: Size, b: Dim) -> Size | None:
    """Polynomial long division; None if it leaves a remainder."""

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), [x.serial for x in term[0]][::-1]))

    divisor, scale = leading(b)
    quotient: Size = 0
    while a != 0:
        monomial, coefficient = leading(a)
        rest = list(monomial)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        term = _polynomial({tuple(rest): coefficient // scale})
        quotient, a = quotient + term, a - term * b
    return quotient
