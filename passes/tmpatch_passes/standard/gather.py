"""Ops that read a tensor at computed indices."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.lookup import checked, checked_along

rules = RuleSet("decompose-onnx-gather", "Gather, GatherElements and GatherND")


@rules.rule("Gather", (1, 11, 13))
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return ops.take(x, checked(indices, x.shape[x.axis(axis)]), axis)


@rules.rule("GatherElements", (11, 13))
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return ops.take_along_axis(x, checked_along(x, indices, axis), axis)


@rules.rule("GatherND", (11, 12, 13, 29))
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = indices.shape[indices.axis(-1)]
    if not isinstance(depth, int):
        raise Unsupported(
            "the length of an index is known only at run time, and so is the rank of the result"
        )
    if not 0 <= batch_dims < indices.rank or not 1 <= depth <= x.rank - batch_dims:
        raise InvalidModel(f"the indices {indices} do not suit {x} with batch_dims={batch_dims}")
    batches = [ops.iota(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, batches + [checked(indices[..., i], x.shape[batch_dims + i]) for i in range(depth)])
