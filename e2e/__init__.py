"""Numeric tests: each one compiles a model, runs it and compares the outputs."""
