"""What stock gets right and wrong of the ops in `standard/randomness.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

_NO_SEED = "stock refuses a seed, and mishandles types other than float32"


def _witness(node: str) -> str:
    return f"(float[2] x) => (float[2] y) {{ y = {node} }}"


@linalg.converts("RandomUniform", "RandomNormal")
def random_of_shape(*, shape: list[int], dtype: int, seed: float | None) -> bool:
    return seed is None and dtype == ops.F32.code and len(shape) > 0


linalg.fault("RandomUniform", _NO_SEED, witness=_witness("RandomUniform<seed=1.0, shape=[2]>()"))


@linalg.converts("RandomUniformLike", "RandomNormalLike", "Bernoulli")
def random_like(x: Tensor, *, dtype: int | None, seed: float | None) -> bool:
    return (
        seed is None and dtype in (None, ops.F32.code) and x.dtype is ops.F32 and x.is_static and x.rank > 0
    )


linalg.fault("RandomUniformLike", _NO_SEED, witness=_witness("RandomUniformLike<seed=1.0>(x)"))
linalg.fault("RandomNormal", _NO_SEED, witness=_witness("RandomNormal<seed=1.0, shape=[2]>()"))
linalg.fault("RandomNormalLike", _NO_SEED, witness=_witness("RandomNormalLike<seed=1.0>(x)"))
linalg.fault("Bernoulli", _NO_SEED, witness=_witness("Bernoulli<seed=1.0>(x)"))
linalg.fault(
    "Multinomial",
    "stock takes the input for probabilities, not their logarithms, and refuses a seed",
    witness="(float[1,2] x) => (int32[1,1] y) { y = Multinomial<seed=1.0>(x) }",
)


@linalg.converts("Dropout", versions=(12, 13, 22))
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None,
    outputs: Sequence[Declared],
) -> bool:
    if seed or x.dtype is not ops.F32 or not all(outputs):
        return False
    if ratio is None:
        return training_mode is None
    are_scalars = all(
        each is None or (each.is_constant and each.rank == 0) for each in (ratio, training_mode)
    )
    return are_scalars and (training_mode is None or not training_mode.numpy())


linalg.fault(
    "Dropout",
    "stock's mask is all ones in training mode, and it fails on a seed and on operands known at run time",
    witness="(float[2] x) => (float[2] y) { y = Dropout<seed=1>(x) }",
    rule="dropout",
    opset=13,
)
linalg.fault(
    "Dropout", "stock does not convert these opsets", witness=_witness("Dropout(x)"), rule="inference_dropout"
)
linalg.fault(
    "Dropout",
    "stock does not convert these opsets",
    witness="(float[2] x) => (float[2] y) { y = Dropout(x) }",
    rule="dropout_by_is_test",
)
