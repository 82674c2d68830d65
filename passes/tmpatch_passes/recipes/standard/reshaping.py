"""Ops that change a tensor's shape or the order of its axes, and those that read its shape."""

from __future__ import annotations

from tmpatch.testing import Draw, from_schema, recipe
from tmpatch_passes.recipes.lib.shapes import refactored

schema_driven = recipe("Identity")(from_schema)

_INT64_MAX = 2**63 - 1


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


@recipe("DepthToSpace SpaceToDepth")
def depth_and_space(d: Draw) -> None:
    block = d.pick(1, 2, 2, 3)
    n, c, h, w = d.integers(4, 1, 2)
    shape = [n, c * block * block, h, w] if d.op == "DepthToSpace" else [n, c, h * block, w * block]
    d.node(d.awkward(shape, d.dtype()), blocksize=block, mode=d.pick(None, "DCR", "CRD", "CRD"))


@recipe("Shape Size")
def shape_and_size(d: Draw) -> None:
    d.node(
        d.values(d.shape(), d.dtype()),
        start=d.maybe(d.integer(-6, 3)),
        end=d.maybe(d.pick(d.integer(-3, 6), _INT64_MAX)),
    )
