"""Kernels of our own: loops over vectors, which stand in the module as executables that IREE compiles as they are.

A kernel takes its sizes at run time, so one serves many layers and every dynamic shape. `language` is what they are
written in, `launch` how they are called, and `formula` the elementwise ops that are fused into them.
"""
