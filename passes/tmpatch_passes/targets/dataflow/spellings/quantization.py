"""Rounding to codes."""

from __future__ import annotations

import inspect

from tmpatch import Tensor, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.targets.dataflow.target import dataflow

# In both dialects a clamp passes NaN on, so linalg's short form of saturation would be wrong.
dataflow.spells(quantization.nearest_in_range)(inspect.unwrap(quantization.nearest_in_range))


@dataflow.spells(quantization.multiply_add)
def multiply_add(codes: Tensor, factor: Tensor, term: Tensor) -> Tensor:
    """Without float64: a code times either half of the factor is exact, and Knuth's sum keeps what rounding loses."""
    codes, scaled = codes.to(ops.F32), factor * 4097.0
    leading = scaled - (scaled - factor)
    large = codes * leading
    total = large + term
    moved = total - large
    return total + ((large - (total - moved)) + (term - moved) + codes * (factor - leading))
