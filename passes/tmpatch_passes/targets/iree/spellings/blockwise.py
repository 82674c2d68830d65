"""Products with packed weights, in a form that IREE runs without storing the decoded weights."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.lib.quantization import blockwise_product
from tmpatch_passes.targets.iree.target import iree


@iree.spells(blockwise_product)
def product_by_fields(x: Tensor, b: Tensor, scales: Tensor, zeros: Tensor, bits: int) -> Tensor:
    """One product for each field of a byte. Decoding is then elementwise, which IREE fuses into the product."""
    (*rows, depth), per_byte, width = x.shape, 8 // bits, b.shape[1] * b.shape[2]
    x = ops.pad(x, [(0, width * per_byte - depth)]).reshape([*rows, width, per_byte])

    # A reshape between the decoding and the product would keep them apart, so all are matrices first.
    b, scales, zeros = (
        ops.broadcast_to(each, b.shape).reshape([b.shape[0], width])
        for each in (b, scales[..., None], zeros[..., None])
    )

    def product(field: int) -> Tensor:
        codes = b.to(ops.I32) >> field * bits & (1 << bits) - 1
        return x[..., field] @ ((codes - zeros) * scales).transpose([1, 0])

    return sum(map(product, range(1, per_byte)), product(0))
