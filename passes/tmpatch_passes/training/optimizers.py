"""The ops that onnxruntime runs in place. Here each gives the new values as results, after its flag."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.lib.containers import Listed, Mixed, Packed, mixed
from tmpatch_passes.lib.training import training_family

rules = training_family()

Tensors = Listed | Packed | Mixed


@rules.rule("InPlaceAccumulatorV2", 1)
def accumulator(buffer: Tensor, g: Tensor, overwrites: Tensor | None = None) -> list[Tensor]:
    g = ops.broadcast_to(g.to(buffer.dtype), buffer.shape)
    total = buffer + g if overwrites is None else ops.where(overwrites.reshape([]), g, buffer + g)
    return [ops.constant([True]), total]


@rules.rule("InPlaceAccumulator", 1)
def optional_accumulator(buffer: Tensor, g: Tensor, updates: Tensor | None = None) -> Tensor:
    return ops.where(_flag(updates), accumulator(buffer, g)[1], buffer)


@rules.rule("ZeroGradient", 1)
def zero_gradient(buffer: Tensor, _signal: Tensor) -> Tensor:
    return ops.full(buffer.shape, 0, buffer.dtype)


def _flag(signal: Tensor | None) -> Tensor:
    return ops.constant(True) if signal is None else signal.reshape([])


def _tables(sequences: Sequence[Any]) -> tuple[list[Sequence[Tensor]], Callable[[Sequence[Tensor]], Tensors]]:
    """The elements of sequences of one layout, each in as many tensors, and the way back from those.

    Where the items are not known one by one, one tensor has them all, with zeros between.
    """
    if not all(isinstance(each, Tensors) for each in sequences):
        raise InvalidModel("its weights, gradients and moments must be sequences")
    first = sequences[0]
    for each in sequences:
        ops.require(ops.equal(each.length, first.length), "its sequences differ in length")
    if all(isinstance(each, Listed) for each in sequences):
        return [each.items for each in sequences], first.with_parts
    flat = list(map(mixed, sequences))
    tables = [[ops.narrow(each.elements.rows, 0, 0, first.length)] for each in flat]

    def rebuilt(parts: Sequence[Tensor]) -> Tensors:
        rows = ops.update_slice(flat[0].elements.rows, parts[0], 0, 0)
        return replace(flat[0], elements=replace(flat[0].elements, rows=rows))

    return tables, rebuilt  # type: ignore[return-value]


def _each_item(update: Callable[..., Sequence[Tensor]], *sequences: Tensors) -> list[Tensors]:
    tables, rebuilt = _tables(sequences)
    rows = [
        update(first, *(ops.with_shape(x, first.shape) for x in others)) for first, *others in zip(*tables)
    ]
    if not rows:
        raise InvalidModel("its sequences are empty")
    return [rebuilt([y.to(x.dtype) for y, x in zip(column, tables[0])]) for column in zip(*rows)]


@rules.rule("SGDOptimizerV2", 1)
def sgd(rate: Tensor, weights: Tensors, gradients: Tensors, updates: Tensor | None = None) -> list[Any]:
    def update(w: Tensor, g: Tensor) -> list[Tensor]:
        return [ops.where(_flag(updates), w - g * rate.reshape([]), w)]

    return [ops.full(rate.shape, _flag(updates), ops.BOOL), *_each_item(update, weights, gradients)]


@rules.rule("AdamWOptimizer", 1)
def adamw(
    rate: Tensor,
    step: Tensor,
    weights: Tensors,
    gradients: Tensors,
    first_moments: Tensors,
    second_moments: Tensors,
    updates: Tensor | None = None,
    *,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 1e-2,
    correct_bias: int = 1,
    adam_mode: int = 0,
) -> list[Any]:
    """Mode 0 is PyTorch's. Mode 1 is Hugging Face's, which corrects the rate, and decays after the update."""
    if adam_mode not in (0, 1):
        raise InvalidModel(f"adam_mode must be 0 or 1, not {adam_mode}")
    rate, t = rate.reshape([]), step.reshape([]).to(ops.F32)
    first_share, second_share = (
        -ops.expm1(t * ops.log(ops.constant(factor))) if correct_bias else ops.constant(1.0)
        for factor in (alpha, beta)
    )
    kept, root = 1 - rate * weight_decay, ops.sqrt(second_share)

    def update(w: Tensor, g: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
        m, v = first * alpha + g * (1 - alpha), second * beta + g * g * (1 - beta)
        if adam_mode:
            moved = (w - m * (rate * root / first_share) / (ops.sqrt(v) + epsilon)) * kept
        else:
            moved = w * kept - m * (rate / first_share) / (ops.sqrt(v) / root + epsilon)
        return [ops.where(_flag(updates), new, old) for new, old in zip((moved, m, v), (w, first, second))]

    updated = _each_item(update, weights, gradients, first_moments, second_moments)
    return [ops.full(step.shape, _flag(updates), ops.BOOL), *updated]


@rules.rule("ReduceAllL2", 1)
def norm_of_all(*inputs: Tensor) -> Tensor:
    first, *others = ((x.widen() * x.widen()).sum() for x in inputs)
    return ops.sqrt(sum(others, first))


@rules.rule("InplaceClipGradNorm", 1)
def clip_by_norm(gradients: Tensors, *, max_norm: float = 1.0, norm_type: str = "fro") -> Tensors:
    if norm_type != "fro":
        raise InvalidModel(f"norm_type must be fro, not {norm_type!r}")
    (parts,), _ = _tables([gradients])
    factor = ops.minimum(max_norm / (norm_of_all(ops.constant(0.0), *parts) + 1e-6), 1)
    return _each_item(lambda g: [g * factor], gradients)[0]
