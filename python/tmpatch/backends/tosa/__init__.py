"""TOSA as Arm's tools take it."""
