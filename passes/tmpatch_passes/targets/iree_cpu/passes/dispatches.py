"""Calls the kernels, and chooses the sizes of the buffers between them.

IREE reuses a temporary of dynamic size only for another whose size is the very same value. In a network whose layers
all differ, each would keep memory of its own. So temporaries of similar size all get the size of the largest. A page
that is never written takes no memory.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tmpatch import Call, Dim, Function, Size, Tensor, ops
from tmpatch.targets import Atom, Value, once, operand, record, type_text
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Int,
    element_type,
    emit,
    index_value,
    literal_text,
    most,
)
from tmpatch_passes.targets.iree_cpu.kernels.launch import DISPATCH, parameter_type

# Sizes are compared as if all dynamic dims were short, and as if all were long.
_SHORT, _LONG = 64, 4096
_MOST_RATIO = 8


class _Passed(NamedTuple):
    value: Value
    dynamic_sizes: Sequence[Value] = ()


def dispatch_kernels(function: Function) -> None:
    similar, temporaries = _similar_sizes(function), dict[Value, _Passed]()
    for call in function.calls():
        if call.name != DISPATCH:
            continue
        name, groups, *arguments = call.arguments
        inputs = [(isinstance(x, Tensor) and temporaries.get(x.value)) or _passed(x) for x in arguments]
        if call in similar:
            sizes = [[_largest(each)] for each in similar[call]]
            values = _dispatch(name, groups, inputs, ["tensor<?xi8>"] * len(sizes), sizes)
            temporaries.update(zip((y.value for y in call.results), map(_Passed, values, sizes)))
        else:
            types, sizes = list(map(_tensor_type, call.results)), list(map(_dynamic_sizes, call.results))
            values = _dispatch(name, groups, inputs, types, sizes)
            function.replace(call, list(map(_as_torch, values, call.results)))


def _similar_sizes(function: Function) -> dict[Call, list[Sequence[Size]]]:
    """For each result of the calls that only kernels read, the sizes in bytes that its buffer must hold."""
    families: dict[Hashable, list[Size]] = defaultdict(list)
    wanted: dict[Call, list[tuple[Hashable, Size]]] = {}
    for call in function.calls():
        users = (
            [user for y in call.results for user in function.users(y)] if call.name == DISPATCH else [None]
        )
        if any(user is None or user.name != DISPATCH for user in users):
            continue
        sizes = [y.size * max(y.dtype.storage.bits // 8, 1) for y in call.results]
        # With the same unknowns, one formula can be computed wherever the other is.
        unknowns = list(map(_unknowns, sizes))
        if all(unknowns):
            wanted[call] = [((function.region, atoms), size) for atoms, size in zip(unknowns, sizes)]
            for family, size in wanted[call]:
                families[family].append(size)
    classes = {family: _classes(sizes) for family, sizes in families.items()}
    return {call: [classes[family][size] for family, size in each] for call, each in wanted.items()}


def _classes(sizes: Sequence[Size]) -> dict[Size, list[Size]]:
    """Each size's class, which has its largest member first."""
    guesses = {size: (_guess(size, _LONG), _guess(size, _SHORT)) for size in sizes}
    classes: list[list[Size]] = []
    for size in sorted(guesses, key=guesses.__getitem__, reverse=True):
        for members in classes:
            if all(
                max(pair) <= _MOST_RATIO * max(min(pair), 1)
                for pair in zip(guesses[members[0]], guesses[size])
            ):
                members.append(size)
                break
        else:
            classes.append([size])
    return {size: members for members in classes for size in members}


def _unknowns(size: Size) -> frozenset[Atom]:
    atoms = (atom for monomial in size.terms for atom in monomial) if isinstance(size, Dim) else ()
    return frozenset().union(*(map(_unknowns_of, atoms)))


def _unknowns_of(atom: Atom) -> frozenset[Atom]:
    return frozenset().union(*map(_unknowns, atom.args)) if _is_plain(atom) else frozenset([atom])


def _is_plain(atom: Atom) -> bool:
    """Whether it is arithmetic that cannot fail."""
    return atom.kind in ("sum", "min", "max") or (atom.kind == "floordiv" and isinstance(atom.args[1], int))


def _guess(size: Size, dim: int) -> int:
    if not isinstance(size, Dim):
        return size

    def of_atom(atom: Atom) -> int:
        if not _is_plain(atom):
            return min(dim, atom.high)
        operands = [_guess(each, dim) for each in atom.args]
        return (
            operands[0] // operands[1]
            if atom.kind == "floordiv"
            else (min if atom.kind == "min" else max)(operands)
        )

    return sum(factor * math.prod(map(of_atom, monomial)) for monomial, factor in size.terms.items())


def _largest(sizes: Sequence[Size]) -> Value:
    return once(
        ("largest", *sizes), lambda: functools.reduce(most, (Int(_index(size)) for size in sizes)).value
    )


def _dispatch(
    name: str, groups: Size, inputs: Sequence[_Passed], types: list[str], sizes: Sequence[Sequence[Value]]
) -> list[Value]:
    segments = [
        [_index(groups)],
        [x.value for x in inputs],
        [size for x in inputs for size in x.dynamic_sizes],
        [size for each in sizes for size in each],
    ]
    attributes = {
        "entry_points": f"[@{name}::@{name}]",
        "operandSegmentSizes": f"array<i32: {', '.join(str(len(each)) for each in segments)}>",
    }
    return record("flow.dispatch", [value for segment in segments for value in segment], types, attributes)


def _passed(x: Tensor | Size | float) -> _Passed:
    if isinstance(x, Tensor):
        value = once(
            ("builtin", x.value), lambda: emit("torch_c.to_builtin_tensor", [x.value], _tensor_type(x))
        )
        return _Passed(value, _dynamic_sizes(x))
    if (type := parameter_type(x)) == "index":
        return _Passed(_index(x))  # type: ignore[arg-type]
    text = f"{literal_text(x, ops.F32) if isinstance(x, float) else x} : {type}"
    return _Passed(once(text, lambda: emit("arith.constant", [], type, value=text)))


def _as_torch(value: Value, y: Tensor) -> Tensor:
    return Tensor(y.shape, y.dtype, emit("torch_c.from_builtin_tensor", [value], type_text(y.shape, y.dtype)))


def _index(size: Size) -> Value:
    if isinstance(size, int):
        return index_value(size)
    return once(
        ("index", size),
        lambda: emit("arith.index_cast", [emit("torch_c.to_i64", [operand(size)], "i64")], "index"),
    )


def _dynamic_sizes(x: Tensor) -> list[Value]:
    return [_index(size) for size in x.shape if isinstance(size, Dim)]


def _tensor_type(x: Tensor) -> str:
    sizes = ("?" if isinstance(size, Dim) else str(size) for size in x.shape)
    return f"tensor<{'x'.join([*sizes, element_type(x.dtype.storage)])}>"
