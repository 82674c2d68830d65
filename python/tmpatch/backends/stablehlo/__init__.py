"""StableHLO as XLA takes it."""
