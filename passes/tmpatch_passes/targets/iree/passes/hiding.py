"""Keeps IREE from two optimisations that give wrong numbers.

What it will fold or fuse cannot be foreseen. So each pass lists the ops that are known to be safe, and takes all others
for unsafe.
"""

from __future__ import annotations

from tmpatch import Call, Function, Tensor, ops
from tmpatch.targets import SIGNED_BY_BITS, Value, opaque, rebuild
from tmpatch_passes.targets.iree.passes import kinds
from tmpatch_passes.targets.iree.passes.kinds import kind_of

_SUMS = kinds.REDUCTIONS | kinds.PRODUCTS
_MOVES = kinds.RESHAPES | kinds.PERMUTATIONS | kinds.SLICES
_READ_IN_ORDER = (
    *(*_MOVES, *kinds.JOINS, *kinds.CASTS, *kinds.CHOICES, *kinds.ARITHMETIC, *kinds.LOGIC),
    *(*kinds.READS_ONLY_SIZES, "mm", "bmm", "sum", "mean", "MatMul", "Gemm", "ReduceSum", "ReduceMean"),
)


def hidden(x: Tensor) -> Tensor:
    """`x`, by a choice that no folder can make. IREE repeats nothing in a user's kernel that has such a function."""
    if x.dtype is ops.BOOL or x.dtype.is_unsigned:
        return hidden(x.to(SIGNED_BY_BITS[max(x.dtype.bits, 8)])).to(x.dtype)
    one = opaque(1)
    return ops.where(one > 0, x, abs(x + one.to(x.dtype)))


def hide_constants_from_sums(function: Function) -> None:
    """Where IREE folds a reduction's operand to one number, it adds only one element of each vector."""
    foldable: set[Value] = set()

    def varies(x: Tensor) -> bool:
        maker = x.value.op
        leaves_a_region = maker is not None and bool(maker.regions)
        return not (x.is_constant or x.known is not None or leaves_a_region or x.value in foldable)

    for call in function.calls():
        kind = kind_of(call)
        if kind not in _SUMS:
            if not _passes_on_variation(call, list(map(varies, call.tensors))):
                foldable.update(y.value for y in call.results)
        elif not any(map(varies, call.tensors[: 1 + (kind in kinds.PRODUCTS)])) and _has_many(
            call.tensors[0]
        ):
            if call.build_node and call.result.known is not None:
                function.replace(call, call.build_node(call.arguments, True))
            else:
                first, *others = call.arguments
                function.replace(call, rebuild(call, [hidden(first), *others]))


def _passes_on_variation(call: Call, varies: list[bool]) -> bool:
    """Whether each element of the result still depends on an element of its own that only a run shows.

    Integers and bools have identities, such as `x * 0`, that floats lack.
    """
    kind, size = kind_of(call), call.result.size
    if kind in _MOVES or kind in kinds.CASTS:
        return varies[0]
    if kind in kinds.JOINS:
        return all(varies)
    own = [each and x.size == size for each, x in zip(varies, call.tensors)]
    if kind in kinds.CHOICES:
        return all(own[1:])
    return kind in kinds.ARITHMETIC and call.result.dtype.is_float and any(own)


def hide_permutations_from_gathers(function: Function) -> None:
    """IREE computes a widened tensor inside the gather that reads it, and then undoes a permutation the wrong way."""
    permuted: set[Value] = set()
    widened: set[Value] = set()

    def is_at_risk(x: Tensor) -> bool:
        return x.value in permuted and x.value in widened and x.dtype is not ops.BOOL and _has_many(x)

    for call in function.calls():
        kind, operands, results = kind_of(call), call.tensors, call.results
        is_irees = call.name.startswith(("aten.", "onnx."))  # and no placeholder of a derived target's
        if is_irees and kind not in _READ_IN_ORDER and any(map(is_at_risk, operands)):
            results = rebuild(call, call.mapped(lambda x: hidden(x) if is_at_risk(x) else x))
            function.replace(call, results)
            operands = [x for x in operands if not is_at_risk(x)]
        if kind in _SUMS and kind not in kinds.PERMUTATIONS:
            continue
        for y, old in zip(results, call.results):
            # Of two axes, each permutation is its own inverse.
            if (kind in kinds.PERMUTATIONS and y.rank > 2) or any(x.value in permuted for x in operands):
                permuted.update((y.value, old.value.final))
            if any(x.value in widened or (x.rank and x.dtype.bits < y.dtype.bits) for x in operands):
                widened.update((y.value, old.value.final))


def _has_many(x: Tensor) -> bool:
    return x.size not in (0, 1) and not x.dtype.is_narrow
