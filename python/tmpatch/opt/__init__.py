"""The work behind `tmpatch-opt`, which runs passes as `mlir-opt` does."""
