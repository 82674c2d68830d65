"""Forms and ops that the standard has dropped."""

from tmpatch_passes.legacy import broadcasting, experimental

RULE_SETS = (broadcasting.rules, experimental.rules)
