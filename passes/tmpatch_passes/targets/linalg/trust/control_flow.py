"""What stock gets right and wrong of the ops in `standard/control_flow.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Graph, Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

_YIELDS = (ops.F16, ops.F32, ops.F64, ops.I32, ops.I64, ops.BOOL)
# Ops that can turn out to give their first operand as it is, and the operand with which arithmetic does.
_MAY_FORWARD = {
    *("Cast", "CastLike", "Concat", "Dropout", "Expand", "Flatten", "Identity", "Max", "Min", "Pad"),
    *("Reshape", "Slice", "Split", "Squeeze", "Sum", "Tile", "Transpose", "Unsqueeze", "Where"),
}
_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}


def _computes(branch: Graph, position: int) -> bool:
    """Whether a node that no folder removes computes this result inside the branch."""
    for op, operands, has_twin_outside in branch.producers(position):
        if op not in _MAY_FORWARD:
            return not _is_neutral(op, operands) and not has_twin_outside
    return False


def _is_neutral(op: str, operands: Sequence[Tensor]) -> bool:
    return op in _NEUTRAL and any(x.is_constant and (x.numpy() == _NEUTRAL[op]).all() for x in operands)


@linalg.converts("If")
def if_(condition: Tensor, *, then_branch: Graph, else_branch: Graph) -> bool:
    if condition.is_constant or condition.shape not in ((), (1,)):
        return False
    pairs = list(zip(then_branch.last_results, else_branch.last_results))
    if not pairs or not all(isinstance(x, Tensor) and x.dtype in _YIELDS for pair in pairs for x in pair):
        return False
    # Stock cannot lower a choice between two values that are both from outside.
    return all(
        a.rank == b.rank and (_computes(then_branch, position) or _computes(else_branch, position))
        for position, (a, b) in enumerate(pairs)
    )


linalg.fault(
    "If",
    "stock converts both branches, even one that is never taken, and needs them to agree in rank",
    witness="""(float[2,1] x) => (float[2] y) <bool c = {1}, int64[1] a = {1}> {
        y = If(c) <then_branch = t () => (float[2] p) { p = Squeeze(x, a) },
                   else_branch = e () => (q) { q = Identity(x) }> }""",
    opset=21,
)
linalg.fault(
    "Loop",
    "stock drops the exit test or the trip count, and lacks scan outputs",
    witness="""(float[1] x) => (float[1] y) <int64 n = {9}, bool c = {1}, int64 two = {2}> {
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[1] s) => (bool more, float[1] t)
            { more = Less(i, two) t = Add(s, s) }> }""",
    opset=21,
)
linalg.fault(
    "Scan",
    "stock ignores directions, and mishandles a dynamic length",
    witness="""(float[2] s, float[3,2] x) => (float[2] last, float[3,2] y) {
        last, y = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float[2] a, float[2] row) => (float[2] t, float[2] u) { t = Add(a, row) u = Neg(t) }> }""",
    rule="scan",
    opset=21,
)
linalg.fault(
    "Scan",
    "stock does not convert the form with a batch axis",
    witness="""(float[1,2] s, float[1,3,2] x) => (float[1,2] y) {
        y = Scan("", s, x) <num_scan_inputs=1,
            body = add (float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }> }""",
    rule="batched_scan",
)
