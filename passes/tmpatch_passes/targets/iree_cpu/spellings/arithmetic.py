"""Elementwise ops in forms that a kernel can take in."""

from __future__ import annotations

import functools
import operator

from tmpatch import NotApplicable, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells("aten.pow.Tensor_Tensor")
def small_power(x: Tensor, exponent: Tensor, **_: object) -> Tensor:
    if x.dtype is not ops.F32 or not exponent.is_constant or exponent.size != 1 or exponent.rank > x.rank:
        raise NotApplicable
    if (count := exponent.numpy().item()) not in (2, 3, 4):
        raise NotApplicable
    return functools.reduce(operator.mul, [x] * int(count))


for _name in ("sin", "cos", "tan"):
    iree_cpu.spells(f"aten.{_name}")(functools.partial(plain, _name))
