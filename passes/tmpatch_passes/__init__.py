"""The built-in rules: what each ONNX op means. Nothing here imports MLIR."""

import importlib

_FAMILIES = (
    "training_batch_norm",
    "constants",
)

RULE_SETS = tuple(importlib.import_module(f"{__name__}.{family}").rules for family in _FAMILIES)
