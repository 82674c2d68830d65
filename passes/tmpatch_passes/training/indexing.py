"""The gradients of gathers and slices, and the Concat and Split that undo one another."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor, ops
from tmpatch_passes.lib.training import gradient_of, training_family

rules = training_family()


def _zeros(shape: Tensor, like: Tensor) -> Tensor:
    """These ops are linear, so any data of the right shape has the same gradient."""
    return ops.full([ops.maximum(size, 0) for size in shape.ints()], 0, like.dtype)


@rules.rule("GatherGrad", 1)
def gather_grad(shape: Tensor, indices: Tensor, g: Tensor, *, axis: int = 0) -> Tensor:
    return gradient_of("Gather", g, _zeros(shape, g), indices, axis=axis)


@rules.rule("GatherElementsGrad", 1)
def gather_elements_grad(g: Tensor, shape: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gradient_of("GatherElements", g, _zeros(shape, g), indices, axis=axis)


@rules.rule("GatherNDGrad", 1)
def gather_nd_grad(shape: Tensor, indices: Tensor, g: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gradient_of("GatherND", g, _zeros(shape, g), indices.to(ops.I64), batch_dims=batch_dims)


@rules.rule("SliceGrad", 1)
def slice_grad(g: Tensor, shape: Tensor, starts: Tensor, ends: Tensor, *others: Tensor | None) -> Tensor:
    return gradient_of("Slice", g, _zeros(shape, g), starts, ends, *others)


@rules.rule("ConcatTraining", 1)
def concat_training(*inputs: Tensor, axis: int) -> list[Tensor]:
    return [ops.onnx("Concat", *inputs, axis=axis), ops.constant([x.shape[x.axis(axis)] for x in inputs])]


@rules.rule("SplitTraining", 1)
def split_training(x: Tensor, sizes: Tensor, *, axis: int = 0, outputs: Sequence[Declared]) -> list[Tensor]:
    parts: list[Tensor] = ops.onnx("Split", x, sizes, axis=axis, outputs=len(outputs))
    return parts
