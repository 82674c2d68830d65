"""What stock gets right, gets wrong and cannot take on this target."""

from tmpatch_passes.targets.tosa.trust import converters, refusals
