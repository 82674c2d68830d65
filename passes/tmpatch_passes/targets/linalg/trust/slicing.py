"""What stock gets right and wrong of the ops in `standard/slicing.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor
from tmpatch_passes.targets.linalg.common import are_constant
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("Slice", versions=(10, 11, 13))
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> bool:
    if not are_constant(starts, ends, axes, steps) or starts.size == 0:
        return False
    if steps is None:
        return True
    if axes is None:  # stock takes the gap for an operand
        return False
    # Its folder crashes on steps.
    return bool((steps.numpy() == 1 if x.is_constant else steps.numpy() > 0).all())


linalg.fault(
    "Slice",
    "stock needs constant axes and steps, and mishandles backward steps",
    witness="""(float[4,3] x, int64[1] a = {1}) => (float[?,?] y) <int64[1] s = {1}, int64[1] e = {3}>
        { y = Slice(x, s, e, a) }""",
    rule="slice",
)
linalg.fault(
    "Slice",
    "stock skips these opsets",
    witness="(float[4] x) => (float[2] y) { y = Slice<starts=[1], ends=[3]>(x) }",
    rule="slice_by_attributes",
    opset=9,
)


@linalg.converts("Split", versions=(13, 18))
def split(x: Tensor, sizes: Tensor | None = None, *, outputs: Sequence[Declared]) -> bool:
    return all(outputs) and (sizes is None or sizes.shape == (len(outputs),))


linalg.fault(
    "Split",
    "stock needs to know the number of sizes, and all outputs",
    witness="(float[3] x, int64[n2] s = {1, 2}) => (float[?] a, float[?] b) { a, b = Split(x, s) }",
    rule="split",
)
linalg.fault(
    "Split",
    "stock ignores the split attribute",
    witness="(float[4] x) => (float[1] a, float[3] b) { a, b = Split<split=[1, 3]>(x) }",
    rule="split_by_attribute",
)


@linalg.converts("Concat")
def concat(*inputs: Tensor) -> bool:
    return not any(0 in x.shape for x in inputs)


linalg.fault(
    "Concat",
    "stock skips opsets before 11",
    witness="(float[1] a, float[2] b) => (float[3] y) { y = Concat<axis=0>(a, b) }",
    opset=9,
)


@linalg.converts("Tile", versions=(6, 13))
def tile(x: Tensor, repeats: Tensor) -> bool:
    return repeats.is_static and x.rank > 0


linalg.fault(
    "Tile",
    "stock drops the repeats where their number is dynamic",
    witness="(float[2,2] x, int64[n2] r = {1, 2}) => (float[?,?] y) { y = Tile(x, r) }",
    rule="tile",
)
linalg.fault(
    "Tile",
    "stock skips these opsets",
    witness="""(float[1] x = {5}) => (float[2] y) <float n = {2}, float a = {0}, float[2] expected_y = {5, 5}>
        { y = Tile(x, n, a) }""",
    rule="tile_one_axis",
)


@linalg.converts("Trilu")
def trilu(x: Tensor, k: Tensor | None = None) -> bool:
    return k is None or k.rank == 0
