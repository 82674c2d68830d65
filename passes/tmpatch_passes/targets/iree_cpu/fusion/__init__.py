"""How tensor ops become the operands and formulas of kernels."""
