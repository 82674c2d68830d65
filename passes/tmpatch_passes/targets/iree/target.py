"""What IREE needs to be right goes into `default`. What only IREE should get goes into `iree`."""

from __future__ import annotations

import dataclasses

from tmpatch_passes.targets.linalg import linalg

default = linalg.derive("default", summary="Right for both linalg and IREE; used where no target is named")
iree = default.derive(
    "iree", summary="IREE, by iree-compile", route=dataclasses.replace(linalg.route, dialect="iree")
)
