"""The nodes that stock takes to TOSA rightly and validly."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.dataflow.trust.converters import trust_stock
from tmpatch_passes.targets.tosa.spellings.elementwise import is_zero
from tmpatch_passes.targets.tosa.spellings.windows import has_convolution
from tmpatch_passes.targets.tosa.target import tosa

trust_stock(
    tosa,
    (ops.F16, ops.F32),
    otherwise="stock builds it from ops that TOSA lacks, or that are wrong or invalid there",
)


@tosa.fails("Mul", "MLIR folds a product with 0 to 0, also of infinity or NaN")
def multiplies_by_zero(a: Tensor, b: Tensor) -> bool:
    return is_zero(a) or is_zero(b)


@tosa.fails("Conv", "stock has none with 32 groups or more, with groups in 3-D, or of a dynamic shape in 1-D")
def lacks_convolution(x: Tensor, w: Tensor, *, group: int) -> bool:
    return not has_convolution(x, w, group) or (x.rank == 3 and not x.is_static)


@tosa.fails("ReduceMean", "stock cannot count the elements of a dynamic dim")
@tosa.fails("GlobalAveragePool", "stock cannot count the elements of a dynamic dim")
def counts_dynamic_dim(x: Tensor, *, results: Sequence[Tensor]) -> bool:
    return any(not isinstance(size, int) and size not in results[0].shape for size in x.shape)


def is_dynamic_half(x: Tensor) -> bool:
    return x.dtype.is_half and not x.is_static


for _op in ("LayerNormalization", "BatchNormalization", "Softmax", "LogSoftmax", "ReduceSum", "ReduceMean"):
    tosa.fails(_op, "stock widens it by a cast, which it has only for static shapes")(is_dynamic_half)
