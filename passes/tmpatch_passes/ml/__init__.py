"""Classical machine learning, in the domain ai.onnx.ml."""

from tmpatch_passes.ml import features, linear, trees

RULE_SETS = (features.rules, linear.rules, trees.rules)
