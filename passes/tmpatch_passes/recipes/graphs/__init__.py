"""Whole graphs, grown from the steps that exporters write. A new file of steps here is found by itself."""
