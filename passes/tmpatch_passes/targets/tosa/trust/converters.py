"""The nodes that stock takes to TOSA rightly and validly."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.dataflow.trust.converters import shared_witness, trust_stock
from tmpatch_passes.targets.tosa.spellings.elementwise import is_zero
from tmpatch_passes.targets.tosa.spellings.windows import has_convolution
from tmpatch_passes.targets.tosa.target import tosa

_UNCOUNTED = "stock cannot count the elements of a dynamic dim"
_DYNAMIC_HALF = shared_witness(
    "(float16[n2,3] x, float16[3] s) => (float16[n2,3] y) { y = LayerNormalization(x, s) }"
)

trust_stock(
    tosa,
    (ops.F16, ops.F32),
    otherwise="stock builds it from ops that TOSA lacks, or that are wrong or invalid there",
)


@tosa.fails(
    "Mul",
    "MLIR folds a product with 0 to 0, also of infinity or NaN",
    witness=shared_witness("(float[2] x = {inf, 1}) => (float[2] y) <float[2] z = {0, 0}> { y = Mul(x, z) }"),
)
def multiplies_by_zero(a: Tensor, b: Tensor) -> bool:
    return is_zero(a) or is_zero(b)


@tosa.fails(
    "Conv",
    "stock has none with 32 groups or more, with groups in 3-D, or of a dynamic shape in 1-D",
    witness="(float[1,4,2,2,2] x, float[2,2,1,1,1] w) => (float[1,2,2,2,2] y) { y = Conv<group=2>(x, w) }",
    opset=21,
)
def lacks_convolution(x: Tensor, w: Tensor, *, group: int) -> bool:
    return not has_convolution(x, w, group) or (x.rank == 3 and not x.is_static)


@tosa.fails(
    "ReduceMean",
    _UNCOUNTED,
    witness=shared_witness("(float[2,n3] x) => (float[1,1] y) { y = ReduceMean(x) }"),
)
@tosa.fails(
    "GlobalAveragePool",
    _UNCOUNTED,
    witness="(float[1,2,n3,2] x) => (float[1,2,1,1] y) { y = GlobalAveragePool(x) }",
)
def counts_dynamic_dim(x: Tensor, *, results: Sequence[Tensor]) -> bool:
    return any(not isinstance(size, int) and size not in results[0].shape for size in x.shape)


def is_dynamic_half(x: Tensor) -> bool:
    return x.dtype.is_half and not x.is_static


for _op in ("LayerNormalization", "BatchNormalization", "Softmax", "LogSoftmax", "ReduceSum", "ReduceMean"):
    tosa.fails(_op, "stock widens it by a cast, which it has only for static shapes", witness=_DYNAMIC_HALF)(
        is_dynamic_half
    )
