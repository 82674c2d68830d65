"""Tensor and its ops. Each module imports only those before it in `.importlinter`."""

from tmpatch.graph.builder import derivatives, operators

__all__ = ["derivatives", "operators"]
