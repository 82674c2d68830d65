"""The built-in rules: what each ONNX op means. Nothing here imports MLIR.

Each file of a folder is one op family. Its rules have a `tmpatch-opt` flag, which a few files share.
"""

from tmpatch_passes import legacy, microsoft, ml, patterns, standard, training

# Where several rules are for one node, it is offered to them in this order.
RULE_SETS = (
    *standard.RULE_SETS,
    *legacy.RULE_SETS,
    *microsoft.RULE_SETS,
    *ml.RULE_SETS,
    *training.RULE_SETS,
    *patterns.PATTERNS,
)
