"""The nodes that stock gets right, but slowly."""

from __future__ import annotations

from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.fails("Resize", "stock works out every place and weight again for each element, which is slower")
def resize() -> bool:
    return True
