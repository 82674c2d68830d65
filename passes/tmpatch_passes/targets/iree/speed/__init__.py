"""Forms that are no more right than stock's, but that IREE runs faster on a CPU. Only the `iree` target has them."""

from tmpatch_passes.targets.iree.speed import convolution, layout, pooling, products  # noqa: F401
