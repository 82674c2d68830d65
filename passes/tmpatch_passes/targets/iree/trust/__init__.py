"""What stock gets right, gets wrong and cannot take on this target."""

from tmpatch_passes.targets.iree.trust import control_flow, padding, reshaping, windows
