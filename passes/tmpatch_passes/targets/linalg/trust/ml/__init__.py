"""What stock gets wrong of the ops of ai.onnx.ml."""

from tmpatch_passes.targets.linalg.trust.ml import features, linear, trees
