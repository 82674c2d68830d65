"""The `tmpatch` and `tmpatch-opt` commands: argument parsing and printing only."""
