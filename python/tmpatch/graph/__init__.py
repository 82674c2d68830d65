"""Types, sizes, nodes and traces: what lies between MLIR and the builder."""
