"""In both dialects a clamp passes NaN on, so linalg's short form of saturation would be wrong."""

from __future__ import annotations

import inspect

from tmpatch_passes.lib.quantization import nearest_in_range
from tmpatch_passes.targets.dataflow.target import dataflow

dataflow.spells(nearest_in_range)(inspect.unwrap(nearest_in_range))
