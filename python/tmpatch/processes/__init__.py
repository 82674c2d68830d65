"""Child processes, in which a crash or a hang does no harm."""
