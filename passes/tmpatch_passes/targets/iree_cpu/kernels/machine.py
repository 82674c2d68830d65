"""What the kernels need to know of a CPU. Their code is right on any; the target's `features` choose the fastest."""

from __future__ import annotations

from typing import NamedTuple

from tmpatch import describe_cpu, ops


class Machine(NamedTuple):
    lanes: int
    """Of 32 bits, in a register."""
    registers: int
    has_masks: bool
    """Whether to load or store part of a vector is as fast as all of it."""
    dots_bytes: bool
    """Whether it has VNNI's dot product of four bytes."""
    dots_pairs: bool
    """Whether it has x86's dot product of two bytes, which saturates at 16 bits."""

    def lanes_for(self, size: object) -> int:
        """Half a register does for a short row, and is twice as fast where wide vectors take two cycles."""
        return 8 if isinstance(size, int) and size <= 8 < self.lanes else self.lanes


def machine() -> Machine:
    named = ops.target_option("features")
    features = set(describe_cpu().features if named == ("host",) else named)
    if {"avx512bw", "avx512vl"} <= features:
        return Machine(16, 32, True, "avx512vnni" in features, True)
    if "neon" in features:
        return Machine(4, 32, False, False, False)
    return Machine(8, 16, False, "avxvnni" in features, "avx2" in features)
