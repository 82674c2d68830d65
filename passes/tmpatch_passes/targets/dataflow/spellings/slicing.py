"""Reading and writing parts of a tensor, also at places that only a run shows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import is_foldable
from tmpatch_passes.lib.windows import along
from tmpatch_passes.targets.dataflow.target import dataflow


@dataflow.spells("aten.slice.Tensor")
def slice_(
    x: Tensor, axis: int, start: Size, _end: Size, step: int, *, shape: Sequence[Size], **_: object
) -> Tensor:
    if isinstance(start, int) or not isinstance(shape[axis], int):
        raise NotApplicable
    return ops.aten(
        "index_select", x, axis, ops.arange(shape[axis]) * step + start, shape=shape, dtype=x.dtype
    )


@dataflow.spells("aten.slice_scatter")
def slice_scatter(
    x: Tensor, update: Tensor, axis: int, start: Size, end: Size, *_: int, **__: object
) -> Tensor:
    if isinstance(start, int):
        after = ops.narrow(x, axis, end, x.shape[axis] - end)
        return ops.with_shape(ops.concat([ops.narrow(x, axis, 0, start), update, after], axis), x.shape)
    places = ops.arange(x.shape[axis]) - start
    inside = ops.clip(places, 0, update.shape[axis] - 1)
    return ops.where(along(ops.equal(places, inside), axis, x.rank), ops.take(update, inside, axis), x)


@dataflow.spells("aten.index.Tensor_hacked_twin")
def index(x: Tensor, indices: Sequence[Tensor], *, shape: Sequence[Size], **_: object) -> Tensor:
    if len(indices) != 1:
        raise NotApplicable
    return ops.take(x, indices[0].reshape([indices[0].size])).reshape(shape)


@dataflow.spells("aten.index_select")
def index_select(x: Tensor, axis: int, indices: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not is_foldable(shape, x, indices):
        raise NotApplicable
    return ops.constant(np.take(x.load(), indices.load(), axis, mode="clip"), dtype)
