"""Ops that change a tensor's shape or the order of its axes, and those that read its shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, InvalidModel, Size, Tensor, Unsupported, leave_to_stock, ops
from tmpatch_passes.lib.axes import axis_flags, without_flagged
from tmpatch_passes.lib.stock import family

rules = family(
    "repair-onnx-reshaping", "Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Expand, Shape and their kin"
)

# The versions that only added element types.
_LATER = (21, 23, 24, 25)
_NARROW = "stock's pipeline cannot compute with narrow types"


def _is_static(sizes: Sequence[Size]) -> bool:
    return all(isinstance(n, int) for n in sizes)


def _sizes(shape: Tensor, declared: Declared) -> list[Size]:
    """The elements of a shape operand, whose length may be known only from the declared result."""
    if not isinstance(shape.size, int) and declared.rank is not None:
        return ops.with_shape(shape, [declared.rank]).ints()
    return shape.ints()


@rules.rule(
    "Identity",
    (1, 13, 14, 16, 19, *_LATER),
    reason="stock does not convert it on sequences",
    witness="""(float[2] x) => (float[2] y) <int64 i = {0}>
        { s = SequenceConstruct(x) t = Identity(s) y = SequenceAt(t, i) }""",
    witness_opset=16,
)
def identity(x: Any) -> Any:
    leave_to_stock()
    return x


@rules.rule(
    "Shape",
    (1, 13, 15, 19, *_LATER),
    reason="stock skips opsets before 9",
    witness="(float[0,2] x) => (int64[2] y) { y = Shape(x) }",
    witness_opset=8,
)
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    leave_to_stock()
    return ops.constant(list(x.shape[start:end]), ops.I64)


@rules.rule(
    "Size",
    (1, 13, 19, *_LATER),
    reason=_NARROW,
    witness="(float[2] x) => (int64 y) { small = Cast<to=17>(x) y = Size(small) }",
    witness_opset=21,
)
def size(x: Tensor) -> Tensor:
    leave_to_stock()
    return ops.constant(x.size, ops.I64)


@rules.rule(
    "Reshape",
    (5, 13, 14, 19, *_LATER),
    reason="stock guesses which dynamic dims merge, and can guess wrongly",
    witness="(float[B,S,4,8] x) => (float[?,32] y) <int64[2] s = {-1, 32}> { y = Reshape(x, s) }",
)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0, outputs: Sequence[Declared]) -> Tensor:
    sizes = _sizes(shape, outputs[0])
    # IREE takes a -1 that only a run shows for a size.
    leave_to_stock(_have_known_signs(sizes))
    y = _reshaped(x, sizes, allowzero)
    keeps_batch = x.shape[:1] == y.shape[:1] and _is_static(x.shape[1:] + y.shape[1:])
    leave_to_stock(x.rank > 1 or shape.is_constant)  # to split a vector, stock takes a run-time -1 for a size
    leave_to_stock((x.is_static or keeps_batch) and shape.is_static and x.rank > 0 and y.rank > 0)
    return y


def _reshaped(x: Tensor, sizes: list[Size], allowzero: int) -> Tensor:
    if not allowzero:
        if 0 in sizes[x.rank :]:
            raise InvalidModel(f"a 0 in {sizes} copies an axis that {x} does not have")
        # A size that comes from another shape is 0 only where the tensor is empty whatever is copied.
        sizes[: x.rank] = [
            new if _is_a_size(new) else ops.where(ops.equal(new, 0), old, new)
            for new, old in zip(sizes, x.shape)
        ]
    if _have_known_signs(sizes) or -1 in sizes:
        return x.reshape(sizes)
    rest = x.size // ops.product(ops.where(n < 0, 1, n) for n in sizes)
    return x.reshape([ops.where(n < 0, rest, n) for n in sizes])


def _have_known_signs(sizes: Sequence[Size]) -> bool:
    return all(isinstance(n, int) or _is_a_size(n) for n in sizes)


def _is_a_size(n: Size) -> bool:
    return not isinstance(n, int) and (n < 0) is False


@rules.rule(
    "Reshape",
    1,
    reason="stock skips this opset",
    witness="(float[1] x = {2}) => (float[1,1] y) <float[1,1] expected_y = {2}> { y = Reshape<shape=[1, 1]>(x) }",
)
def reshape_by_attribute(x: Tensor, *, shape: list[int] | None) -> Tensor:
    return ops.onnx("Reshape", x, ops.constant(shape or []))


@rules.rule(
    "Flatten",
    (1, 9, 11, 13, *_LATER),
    reason="stock skips opsets before 11",
    witness="(float[0,2,2] x) => (float[0,4] y) { y = Flatten(x) }",
    witness_opset=9,
)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    leave_to_stock()
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([ops.product(x.shape[:axis]), ops.product(x.shape[axis:])])


@rules.rule(
    "Squeeze",
    (13, *_LATER),
    reason="stock needs constant axes, and static dims where there are no axes",
    witness="(float[1,2,1] x, int64[1] a = {2}) => (float[?,?] y) { y = Squeeze(x, a) }",
)
def squeeze(x: Tensor, axes: Tensor | None = None, *, outputs: Sequence[Declared]) -> Tensor:
    if axes is None or axes.size == 0:
        leave_to_stock(x.is_static and axes is None and 1 in x.shape)
        return _squeeze_all(x, outputs[0])
    if axes.is_constant:
        leave_to_stock(all(x.shape[x.axis(axis)] == 1 for axis in axes.numpy().flat))
        return ops.squeeze(x, axes.numpy().reshape(-1).tolist())
    rank = x.rank - axes.size if isinstance(axes.size, int) else _declared_rank(outputs[0])
    return x.reshape(without_flagged(x.shape, axis_flags(axes, x.rank), rank))


def _squeeze_all(x: Tensor, declared: Declared) -> Tensor:
    """Which dynamic dims are 1 decides the rank. Where none is declared, none may be, which is checked."""
    sizes = [size for size in x.shape if size != 1]
    flags = [ops.equal(size, 1) for size in sizes]
    fewest = sum(isinstance(size, int) for size in sizes)
    rank = (
        declared.rank if declared.rank is not None and fewest <= declared.rank <= len(sizes) else len(sizes)
    )
    ops.require(ops.equal(len(sizes) - sum(flags), rank), f"Squeeze without axes must give rank {rank}")
    return x.reshape(sizes if rank == len(sizes) else without_flagged(sizes, flags, rank))


def _declared_rank(declared: Declared) -> int:
    if declared.rank is None:
        raise Unsupported("the number of axes is known only at run time, and so is the rank of the result")
    return declared.rank


@rules.rule(
    "Squeeze",
    (1, 11),
    reason="stock does not read the axes attribute",
    witness="(float[n1,2,n1] x) => (float[n1,2] y) { y = Squeeze<axes=[2]>(x) }",
)
def squeeze_by_attribute(x: Tensor, *, axes: list[int] | None, outputs: Sequence[Declared]) -> Tensor:
    # Stock drops every static 1, whatever the attribute says.
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    leave_to_stock(x.is_static and ones and sorted(map(x.axis, axes or ones)) == ones)
    return ops.squeeze(x, axes) if axes else _squeeze_all(x, outputs[0])


@rules.rule(
    "Unsqueeze",
    (13, *_LATER),
    reason="stock needs constant axes",
    witness="(float[2,3] x, int64[1] a = {1}) => (float[?,?,?] y) { y = Unsqueeze(x, a) }",
)
def unsqueeze(x: Tensor, axes: Tensor, *, outputs: Sequence[Declared]) -> Tensor:
    if axes.is_constant:
        leave_to_stock(axes.rank == 1 and axes.size != 0)
        return ops.expand_dims(x, axes.numpy().reshape(-1).tolist())
    rank = x.rank + axes.size if isinstance(axes.size, int) else _declared_rank(outputs[0])
    flags = axis_flags(axes, rank)
    sources = [axis - sum(flags[:axis]) for axis in range(rank)]
    sizes = [sum(size * ops.equal(source, i) for i, size in enumerate(x.shape)) for source in sources]
    return x.reshape([ops.where(flag, 1, size) for flag, size in zip(flags, sizes)])


@rules.rule(
    "Unsqueeze",
    (1, 11),
    reason="stock skips these opsets",
    witness="(float[2] x) => (float[1,2] y) { y = Unsqueeze<axes=[0]>(x) }",
)
def unsqueeze_by_attribute(x: Tensor, *, axes: list[int]) -> Tensor:
    return ops.expand_dims(x, axes)


@rules.rule(
    "Transpose",
    (1, 13, *_LATER),
    reason=_NARROW,
    witness="(float[2,3] x) => (float[3,2] y) { small = Cast<to=17>(x) t = Transpose(small) y = Cast<to=1>(t) }",
    witness_opset=21,
)
def transpose(x: Tensor, *, perm: list[int] | None) -> Tensor:
    leave_to_stock()
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@rules.rule(
    "Expand",
    (8, 13),
    reason="stock aborts where a dynamic dim turns out to be 1",
    witness="(float[n1,1] x = {5}, int64[2] s = {3, 2}) => (float[?,?] y) { y = Expand(x, s) }",
)
def expand(x: Tensor, shape: Tensor, *, outputs: Sequence[Declared]) -> Tensor:
    sizes = _sizes(shape, outputs[0])
    leave_to_stock(shape.is_static and 0 < len(sizes) >= x.rank)
    leave_to_stock(all(isinstance(old, int) or old == new for old, new in zip(x.shape[::-1], sizes[::-1])))
    return ops.broadcast_to(x, ops.broadcast_shapes(x.shape, sizes))


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidModel(
            f"it needs a rank-4 input, a positive blocksize and mode DCR or CRD, not {x} and {mode!r}"
        )


@rules.rule(
    "DepthToSpace",
    (1, 11, 13, 28),
    reason="stock misorders mode CRD, and fails on dynamic channels",
    witness='(float[1,4,1,2] x) => (float[1,1,2,4] y) { y = DepthToSpace<blocksize=2, mode="CRD">(x) }',
)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    # Stock splits the channels as for DCR in either mode, which is the same only where all three factors are.
    leave_to_stock(_is_static(x.shape[1:]) and (mode == "DCR" or x.shape[1] == blocksize**3))
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape([n, b, b, c // b**2, h, w]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([n, c // b**2, b, b, h, w]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([n, c // b**2, h * b, w * b])


@rules.rule(
    "SpaceToDepth",
    (1, 13, 28),
    reason="stock ignores mode, and fails on a dynamic height or width",
    witness='(float[1,2,2,2] x) => (float[1,8,1,1] y) { y = SpaceToDepth<blocksize=2, mode="CRD">(x) }',
)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    leave_to_stock(_is_static(x.shape[1:]) and mode == "DCR")
    (n, c, h, w), b = x.shape, blocksize
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return x.reshape([n, c, h // b, b, w // b, b]).transpose(order).reshape([n, c * b * b, h // b, w // b])
