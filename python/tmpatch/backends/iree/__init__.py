"""IREE's compiler and runtime, and the files that pass between them. Loading a file needs no MLIR."""
