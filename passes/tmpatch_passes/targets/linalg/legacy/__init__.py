"""What stock gets wrong of the forms and ops that the standard has dropped."""

from tmpatch_passes.targets.linalg.legacy import (  # noqa: F401
    broadcasting,
    experimental,
)
