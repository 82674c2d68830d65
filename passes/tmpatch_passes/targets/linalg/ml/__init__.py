"""What stock gets wrong of the ops of ai.onnx.ml."""

from tmpatch_passes.targets.linalg.ml import (  # noqa: F401
    features,
    linear,
    trees,
)
