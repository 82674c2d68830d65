"""What stock gets wrong of the forms and ops that the standard has dropped."""

from tmpatch_passes.targets.linalg.trust.legacy import broadcasting, experimental
