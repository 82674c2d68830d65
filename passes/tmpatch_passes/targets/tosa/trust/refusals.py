"""What stock cannot lower to TOSA, and no spelling could avoid."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared
from tmpatch_passes.targets.dataflow.trust.refusals import PIN, are_static
from tmpatch_passes.targets.tosa.target import tosa

_STATIC_ONLY = {
    *(
        "aten.slice.Tensor",
        "aten.cat",
        "aten.broadcast_to",
        "aten.gather",
        "aten.index_select",
        "aten.to.dtype",
    ),
    *("aten.scatter.src", "aten.cumsum", "aten.sort", "aten.arange.start_step"),
}
_SEVERAL = f"it needs a reshape to several dynamic dims, and TOSA infers only one; {PIN}"
_RESHAPES = {"aten.view", "aten.unsqueeze", "aten.squeeze.dim", "prims.collapse", "prims.split_dim"}
_REDUCTIONS = {"aten.sum.dim_IntList", "aten.prod.dim_int", "aten.max.dim", "aten.min.dim", "aten.mm"}


@tosa.refuses
def refusal(op: str, operands: Sequence[Declared], results: Sequence[Declared]) -> str | None:
    if op == "aten.uniform":
        return "TOSA has no random numbers; pass them in as an input"
    if any(0 in (result.shape or ()) for result in results):
        return "TOSA has no empty tensors"
    if op == "aten.size.int":
        return f"it needs the size of a dynamic dim, which stock cannot read in TOSA; {PIN}"
    if op in _STATIC_ONLY and not are_static(*operands, *results):
        return f"stock lowers {op} to TOSA only for static shapes; {PIN}"
    if op in _RESHAPES | _REDUCTIONS and _dynamic_dims(results[0]) > 1:
        return _SEVERAL
    if op == "tensor_static_info_cast" and _dynamic_dims(operands[0]) > _dynamic_dims(results[0]) > 1:
        return _SEVERAL
    if op.startswith("aten.") and any(
        _dynamic_dims(x) > 1 and (x.rank or 0) < (results[0].rank or 0) for x in operands if x.is_tensor
    ):
        return _SEVERAL
    return None


def _dynamic_dims(x: Declared) -> int:
    return (x.shape or ()).count(None)
