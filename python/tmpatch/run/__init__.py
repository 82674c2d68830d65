"""Compiling and running lowered IR, the oracles, and the comparison between them."""
