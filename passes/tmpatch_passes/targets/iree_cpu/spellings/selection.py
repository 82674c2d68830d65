"""TopK, without sorting all of the axis."""

from __future__ import annotations

from tmpatch import NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib.lookup import first_in_order
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.fusion.reductions import as_rows
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels.launch import launch
from tmpatch_passes.targets.iree_cpu.kernels.selection import MOST_SELECTED, selection
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells(first_in_order)
def top_k(x: Tensor, axis: int, count: Size, descending: bool) -> Tensor:
    if x.dtype.accumulator is not ops.F32 or 0 in (count, *x.shape) or (count <= MOST_SELECTED) is not True:
        raise NotApplicable
    x = ops.moveaxis(x.widen(), axis, -1)
    indices = Heavy(_select, is_finished=False)(x, descending, shape=[*x.shape[:-1], count], dtype=ops.I64)
    return ops.moveaxis(indices, -1, axis)


def _select(finish: Expression, x: View, descending: bool) -> Tensor:
    groups, matrix, lanes = as_rows(x)
    count = finish.shape[-1]
    return launch(selection, groups, finish.result, matrix, count, descending=descending, lanes=lanes)[0]
