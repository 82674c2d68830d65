"""Softmax and the normalisations."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib.statistics import batch_moments, moments, rms_normalized, standardized
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.fusion.reductions import as_rows
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels import rows
from tmpatch_passes.targets.iree_cpu.kernels.launch import launch
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells("aten.softmax.int")
def softmax(x: Tensor, axis: int, _dtype: None, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if dtype is not ops.F32:
        raise NotApplicable
    x = ops.moveaxis(x, axis, -1)
    return ops.moveaxis(Heavy(_softmax, is_finished=False)(x, shape=x.shape), -1, axis)


@iree_cpu.spells(standardized)
def layer_norm(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, ...]:
    return _normalized(x, axes, epsilon, True), *inspect.unwrap(standardized)(x, axes, epsilon)[1:]


@iree_cpu.spells(rms_normalized)
def rms_norm(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    return _normalized(x, axes, epsilon, False), inspect.unwrap(rms_normalized)(x, axes, epsilon)[1]


@iree_cpu.spells(batch_moments)
def moments_in_two_passes(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The rule takes three."""
    mean, centred, variance = moments(x, axes)
    return ops.squeeze(mean, axes), centred, ops.squeeze(variance, axes)


def _normalized(x: Tensor, axes: Sequence[int], epsilon: float, centres: bool) -> Tensor:
    first = x.rank - len(axes)
    if (
        x.dtype.accumulator is not ops.F32
        or 0 in x.shape
        or sorted(map(x.axis, axes)) != [*range(first, x.rank)]
    ):
        raise NotApplicable
    matrix = x.widen().reshape([ops.product(x.shape[:first]), ops.product(x.shape[first:])])
    return Heavy(_normalize)(matrix, float(epsilon), centres, shape=x.shape)


def _softmax(finish: Expression, x: View) -> Tensor:
    groups, matrix, lanes = as_rows(x)
    return launch(rows.softmax, groups, finish.result, matrix, lanes=lanes)[0]


def _normalize(finish: Expression, x: View, epsilon: float, centres: bool) -> Tensor:
    formula, (groups, matrix, lanes) = finish.formula(*x.shape), as_rows(x)
    return launch(
        rows.normalize, groups, finish.result, formula, matrix, epsilon, centres=centres, lanes=lanes
    )[0]
