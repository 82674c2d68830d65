"""The target itself."""

from __future__ import annotations

import dataclasses

from tmpatch_passes.targets.linalg import linalg

iree = linalg.derive(
    "iree",
    summary="IREE on any device, and right on linalg too; used where no target is named",
    route=dataclasses.replace(linalg.route, dialect="iree"),
)
