"""What stock gets right and wrong of the ops in `standard/reshaping.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.common import are_static
from tmpatch_passes.targets.linalg.target import linalg

_NARROW = "stock's pipeline cannot compute with narrow types"

linalg.converts_always("Identity", "Shape", "Size", "Flatten", "Transpose")

linalg.fault(
    "Identity",
    "stock does not convert it on sequences",
    witness="""(float[2] x) => (float[2] y) <int64 i = {0}>
        { s = SequenceConstruct(x) t = Identity(s) y = SequenceAt(t, i) }""",
    opset=16,
)
linalg.fault(
    "Shape", "stock skips opsets before 9", witness="(float[3,2] x) => (int64[2] y) { y = Shape(x) }", opset=8
)
linalg.fault(
    "Size", _NARROW, witness="(float[2] x) => (int64 y) { small = Cast<to=17>(x) y = Size(small) }", opset=21
)


@linalg.converts("Reshape", versions=(5, 13, 14, 19, 21, 23, 24, 25))
def reshape(x: Tensor, shape: Tensor, *, results: Sequence[Tensor]) -> bool:
    (y,) = results
    if not shape.is_static or x.rank == 0 or y.rank == 0:
        return False
    if shape.holds_sizes:  # it asserts that none is 0
        return False
    if x.rank == 1 and not shape.is_constant:  # to split a vector, stock takes a run-time -1 for a size
        return False
    return x.is_static or (x.shape[0] == y.shape[0] and are_static(x.shape[1:] + y.shape[1:]))


linalg.fault(
    "Reshape",
    "stock guesses which dynamic dims merge, and aborts on a size that turns out to be 0",
    witness="(float[B,S,4,8] x) => (float[?,32] y) <int64[2] s = {-1, 32}> { y = Reshape(x, s) }",
    rule="reshape",
)
linalg.fault(
    "Reshape",
    "stock skips this opset",
    witness="(float[1] x = {2}) => (float[1,1] y) <float[1,1] expected_y = {2}> { y = Reshape<shape=[1, 1]>(x) }",
    rule="reshape_by_attribute",
)
linalg.fault(
    "Flatten",
    "stock skips opsets before 11",
    witness="(float[3,2,2] x) => (float[3,4] y) { y = Flatten(x) }",
    opset=9,
)


@linalg.converts("Squeeze", versions=(13, 21, 23, 24, 25))
def squeeze(x: Tensor, axes: Tensor | None = None) -> bool:
    if axes is None:
        return x.is_static and 1 in x.shape
    return axes.is_constant and axes.size != 0 and all(x.shape[axis] == 1 for axis in axes.numpy().flat)


@linalg.converts("Squeeze", versions=(1, 11))
def squeeze_by_attribute(x: Tensor, *, axes: list[int] | None) -> bool:
    """Stock drops every static 1, whatever the attribute says."""
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return x.is_static and len(ones) > 0 and sorted(map(x.axis, axes or ones)) == ones


linalg.fault(
    "Squeeze",
    "stock needs constant axes, and static dims where there are no axes",
    witness="(float[1,2,1] x, int64[1] a = {2}) => (float[?,?] y) { y = Squeeze(x, a) }",
    rule="squeeze",
)
linalg.fault(
    "Squeeze",
    "stock does not read the axes attribute",
    witness="(float[n1,2,n1] x) => (float[n1,2] y) { y = Squeeze<axes=[2]>(x) }",
    rule="squeeze_by_attribute",
)


@linalg.converts("Unsqueeze", versions=(13, 21, 23, 24, 25))
def unsqueeze(x: Tensor, axes: Tensor) -> bool:
    return axes.is_constant and axes.rank == 1 and axes.size != 0


linalg.fault(
    "Unsqueeze",
    "stock needs constant axes",
    witness="(float[2,3] x, int64[1] a = {1}) => (float[?,?,?] y) { y = Unsqueeze(x, a) }",
    rule="unsqueeze",
)
linalg.fault(
    "Unsqueeze",
    "stock skips these opsets",
    witness="(float[2] x) => (float[1,2] y) { y = Unsqueeze<axes=[0]>(x) }",
    rule="unsqueeze_by_attribute",
)
linalg.fault(
    "Transpose",
    _NARROW,
    witness="(float[2,3] x) => (float[3,2] y) { small = Cast<to=17>(x) t = Transpose(small) y = Cast<to=1>(t) }",
    opset=21,
)


@linalg.converts("Expand")
def expand(x: Tensor, shape: Tensor) -> bool:
    if not shape.is_static:
        return False
    sizes = shape.ints()
    keeps_dynamic_dims = all(
        isinstance(old, int) or old == new for old, new in zip(x.shape[::-1], sizes[::-1])
    )
    return len(sizes) >= max(x.rank, 1) and keeps_dynamic_dims


linalg.fault(
    "Expand",
    "stock aborts where a dynamic dim turns out to be 1",
    witness="(float[n1,1] x = {5}, int64[2] s = {3, 2}) => (float[?,?] y) { y = Expand(x, s) }",
)


@linalg.converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> bool:
    """Stock splits the channels as for DCR in either mode, which is the same only where all three factors are."""
    return are_static(x.shape[1:]) and (mode == "DCR" or x.shape[1] == blocksize**3)


linalg.fault(
    "DepthToSpace",
    "stock misorders mode CRD, and fails on dynamic channels",
    witness='(float[1,4,1,2] x) => (float[1,1,2,4] y) { y = DepthToSpace<blocksize=2, mode="CRD">(x) }',
)


@linalg.converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, mode: str = "DCR") -> bool:
    return are_static(x.shape[1:]) and mode == "DCR"


linalg.fault(
    "SpaceToDepth",
    "stock ignores mode, and fails on a dynamic height or width",
    witness='(float[1,2,2,2] x) => (float[1,8,1,1] y) { y = SpaceToDepth<blocksize=2, mode="CRD">(x) }',
)
