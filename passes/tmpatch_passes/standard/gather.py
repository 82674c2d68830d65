"""Ops that read a tensor at computed indices."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, Unsupported, leave_to_stock, ops
from tmpatch_passes.lib.lookup import wrapped
from tmpatch_passes.lib.stock import ONLY_TYPES, family

rules = family("repair-onnx-gathering", "Gather, GatherElements and GatherND")


@rules.rule("Gather", (1, 11, 13), reason=ONLY_TYPES)
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    leave_to_stock()
    return ops.take(x, wrapped(indices, x.shape[x.axis(axis)]), axis)


@rules.rule(
    "GatherElements",
    (11, 13),
    reason="stock skips opset 11",
    witness="(float[3] x, int64[0] i) => (float[0] y) { y = GatherElements(x, i) }",
    witness_opset=11,
)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.rank != x.rank:
        raise InvalidModel(f"the indices {indices} must have the rank of the data {x}")
    leave_to_stock()
    return ops.take_along_axis(x, wrapped(indices, x.shape[x.axis(axis)]), axis)


@rules.rule(
    "GatherND",
    (11, 12, 13, 29),
    reason="stock fails where only one operand has a static batch",
    witness="(float[n2,3,n4] x, int64[2,1] i = {0, 1}) => (float[2,n4] y) { y = GatherND<batch_dims=1>(x, i) }",
    witness_opset=13,
)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth = indices.shape[indices.axis(-1)]
    if not isinstance(depth, int):
        raise Unsupported(
            "the length of an index is known only at run time, and so is the rank of the result"
        )
    if not 0 <= batch_dims < indices.rank or not 1 <= depth <= x.rank - batch_dims:
        raise InvalidModel(f"the indices {indices} do not suit {x} with batch_dims={batch_dims}")
    leave_to_stock(x.shape[:batch_dims] == indices.shape[:batch_dims])
    batches = [ops.iota(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, batches + [wrapped(indices[..., i], x.shape[batch_dims + i]) for i in range(depth)])
