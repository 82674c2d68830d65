"""The ops in `standard/refusals.py`, whose reasons hold for every back end."""

from __future__ import annotations

from tmpatch_passes.lib.refusals import REFUSALS
from tmpatch_passes.targets.linalg.target import linalg

for _domain, _op, _, _why in REFUSALS:
    linalg.fault(_op, _why, domain=_domain, rule="refusal")
