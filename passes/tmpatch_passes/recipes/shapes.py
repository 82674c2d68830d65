"""Ops that make tensors, or rearrange them without looking at the elements."""

import math

import numpy as np

from tmpatch.diagnose.sweep import FLOATS, Draw, recipe, type_code

_INT64_MAX = 2**63 - 1


def refactored(d: Draw, shape: list[int]) -> list[int]:
    """Another shape with as many elements."""
    size = math.prod(shape)
    if not size:
        return [int(n) for n in d.rng.permutation([0, *d.integers(d.integer(0, 2), 1, 3)])]
    if len(shape) > 1 and d.chance(0.4):
        at = d.integer(0, len(shape) - 2)
        return [*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]]
    target = []
    for _ in range(d.integer(0, 3)):
        target.append(d.pick(*(n for n in range(1, size + 1) if size % n == 0)))
        size //= target[-1]
    return [*target, size] if size > 1 or d.chance() else target


def parts(d: Draw, size: int, count: int) -> list[int]:
    """`count` lengths, perhaps zero, that add up to `size`."""
    return np.diff([0, *sorted(d.integers(count - 1, 0, size)), size]).tolist()


@recipe("Reshape")
def reshape(d: Draw) -> None:
    shape = d.shape(empty=d.has("allowzero"))
    target = refactored(d, shape)
    allowzero = 1 if 0 in shape else d.flag()
    if not allowzero:
        target = [0 if shape[i : i + 1] == [n] and d.chance() else n for i, n in enumerate(target)]
    if target and 0 not in shape and d.chance():
        target[d.integer(0, len(target) - 1)] = -1
    x = d.awkward(shape, d.dtype())
    d.node(x, shape=target, allowzero=allowzero)
    if d.version == 1:
        d.expect(x.reshape([n or shape[i] for i, n in enumerate(target)]))


@recipe("Flatten")
def flatten(d: Draw) -> None:
    shape = d.shape(1)
    d.node(d.awkward(shape, d.dtype()), axis=d.pick(None, len(shape), d.axis(len(shape)), d.axis(len(shape))))


@recipe("Squeeze")
def squeeze(d: Draw) -> None:
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    x = d.awkward(shape, d.dtype())
    if d.chance(0.25):
        d.node(d.input(x, static=True))  # Without axes, dynamic dims would leave the rank unknown.
    else:
        d.node(x, axes=axes)


@recipe("Unsqueeze")
def unsqueeze(d: Draw) -> None:
    shape, count = d.shape(0, 3), d.integer(1, 3)
    d.node(d.awkward(shape, d.dtype()), axes=d.axes(len(shape) + count, count))


@recipe("Transpose")
def transpose(d: Draw) -> None:
    shape = d.shape()
    d.node(d.awkward(shape, d.dtype()), perm=d.maybe(d.sample(len(shape), len(shape)), 0.8) or None)


@recipe("Expand")
def expand(d: Draw) -> None:
    shape = d.shape()
    d.node(d.awkward(d.broadcastable(shape), d.dtype()), shape=d.broadcastable(shape))


@recipe("Tile")
def tile(d: Draw) -> None:
    shape, dtype = d.shape(1 if d.version == 1 else 0, 4), d.dtype()
    x = d.awkward(shape, dtype)
    if d.version > 1:
        d.node(x, repeats=[d.pick(1, 1, 2, 2, 3, d.pick(0, 1)) for _ in shape])
        return
    tiles, axis = d.integer(1, 3), d.axis(len(shape))
    d.node(x, tiles=np.array(tiles, dtype), axis=np.array(axis, dtype))
    d.expect(np.concatenate([x] * tiles, axis))


@recipe("Concat")
def concat(d: Draw) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    pieces = []
    for _ in range(d.integer(1, 4)):
        shape[axis] = d.pick(0, 1, 1, 2, 2, 3)
        pieces.append(d.awkward(shape, d.dtype()))
    d.node(*pieces, axis=None if d.version == 1 and axis == 1 else axis)
    if d.version == 1:
        d.expect(np.concatenate(pieces, axis))


@recipe("Split")
def split(d: Draw) -> None:
    shape, count = d.shape(1, 4), d.integer(1, 4)
    axis = d.axis(len(shape))
    sizes = d.maybe(parts(d, shape[axis], count))
    if sizes is None:
        chunk = d.integer(1, 3)
        short = d.pick(0, min(chunk, count) - 1) if d.version >= 18 else 0
        shape[axis] = chunk * count - short
    x = d.awkward(shape, d.dtype())
    d.results(
        x,
        outputs=count,
        axis=axis if axis or d.version == 1 else d.maybe(0),
        split=sizes,
        num_outputs=None if sizes else count,
    )
    if d.version == 1:
        d.expect(*np.split(x, np.cumsum(sizes)[:-1] if sizes else count, axis))


@recipe("Slice")
def slice_(d: Draw) -> None:
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)), 0.75)
    index = d.dtype(1) if d.version > 1 else np.dtype(np.int64)
    far = int(np.iinfo(index).max)
    stepped = d.has("steps") and d.chance(0.6)
    starts, ends, steps = [], [], []
    for axis in axes or range(len(shape)):
        size = shape[axis]
        step = d.pick(1, 1, 2, 3, -1, -1, -2) if stepped and size else 1
        low = d.pick(0, d.integer(0, size // 2), d.integer(-size, size), -size - 2, d.pick(0, -far - 1))
        high = d.pick(size, d.integer(size // 2, size), -1, size + 3, far)
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
        steps.append(step)
    given = {"starts": starts, "ends": ends, "axes": axes, "steps": steps if stepped else None}
    d.node(
        d.awkward(shape, d.dtype()), op=None, **{name: np.array(v, index) for name, v in given.items() if v}
    )


@recipe("Pad")
def pad(d: Draw) -> None:
    mode = d.pick(None, "constant", "reflect", "edge", "wrap" if d.version >= 19 else "edge")
    filled = mode in (None, "constant")
    shape, dtype = d.shape(1, 4, empty=filled), d.dtype()
    axes = d.maybe(d.axes(len(shape))) if d.has("axes") else None
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    pads = [d.pick(0, d.integer(0, min(n - 1, 3) if mode == "reflect" else 3)) for n in sizes * 2]
    if d.version > 1 and mode in (None, "constant", "edge") and d.chance(0.25):
        at = d.integer(0, len(pads) - 1)
        pads[at] = -((sizes * 2)[at] // 2)
    value = d.maybe(d.awkward([], dtype)) if filled else None
    x = d.awkward(shape, dtype)
    # onnx's checker rejects constant axes of type int32.
    given = d.input(np.array(axes, np.int32), static=True) if axes and d.chance(0.15) else axes
    d.node(x, pads=pads, paddings=pads, mode=mode, value=value, constant_value=value, axes=given)
    if d.version == 1:
        widths = np.reshape(pads, (2, -1)).T
        d.expect(np.pad(x, widths, constant_values=value or 0) if filled else np.pad(x, widths, mode))  # type: ignore[call-overload]


@recipe("CenterCropPad")
def center_crop_pad(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axes = d.maybe(d.axes(len(shape)))
    d.node(d.awkward(shape, d.dtype()), shape=d.values([len(axes or shape)], d.dtype(1), 1, 6), axes=axes)


@recipe("DepthToSpace SpaceToDepth")
def depth_and_space(d: Draw) -> None:
    block = d.pick(1, 2, 2, 3)
    n, c, h, w = d.integers(4, 1, 2)
    shape = [n, c * block * block, h, w] if d.op == "DepthToSpace" else [n, c, h * block, w * block]
    d.node(d.awkward(shape, d.dtype()), blocksize=block, mode=d.pick(None, "DCR", "CRD", "CRD"))


@recipe("Trilu")
def trilu(d: Draw) -> None:
    d.node(d.awkward(d.shape(2), d.dtype()), k=d.maybe(d.integer(-5, 5), 0.7), upper=d.flag())


@recipe("Shape Size")
def shape_and_size(d: Draw) -> None:
    d.node(
        d.values(d.shape(), d.dtype()),
        start=d.maybe(d.integer(-6, 3)),
        end=d.maybe(d.pick(d.integer(-3, 6), _INT64_MAX)),
    )


@recipe("Constant", widen=False)
def constant(d: Draw) -> None:
    if d.has("value_int") and d.chance():
        name, value = d.pick(
            ("value_int", -(2**40)),
            ("value_ints", [3, -1, 2**40]),
            ("value_float", 0.1),
            ("value_floats", [0.5, -2.0]),
        )
        d.node(op=None, **{name: value})
    else:
        d.node(value=d.tensor(d.awkward(d.sometimes_large(d.shape()), d.dtype("T"))))


@recipe("ConstantOfShape", widen=False)
def constant_of_shape(d: Draw) -> None:
    d.node(input=d.shape(), value=d.maybe(d.tensor(d.awkward([1], d.dtype("T2"))), 0.85))


@recipe("EyeLike", widen=False)
def eye_like(d: Draw) -> None:
    d.node(
        d.values(d.shape(2, 2), d.dtype()),
        dtype=d.maybe(type_code(d.dtype("T2"))),
        k=d.maybe(d.integer(-4, 4)),
    )


@recipe("Range")
def range_(d: Draw) -> None:
    dtype = d.dtype()
    delta = d.pick(1, 2, 3, -1, -2) * (d.pick(1, 0.25) if dtype in FLOATS else 1)
    start = d.integer(-5, 5) + (2**55 if dtype == np.int64 and d.chance(0.2) else 0)
    limit = start + d.integer(-2, 9) * (1 if delta > 0 else -1)
    d.node(
        start=np.array(start, dtype),
        limit=np.array(limit, dtype),
        delta=np.array(delta, dtype),
        stash_type=d.maybe(1),
    )
