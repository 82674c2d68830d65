"""From files to MLIR. Each function loads onnx or MLIR only if it needs them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from tmpatch.importer.formats import sniff

if TYPE_CHECKING:
    import onnx
    from torch_mlir import ir

__all__ = ["Dims", "InputShapes", "Source", "import_graph", "load_model", "parse_mlir", "sniff"]

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"
Dims: TypeAlias = Mapping[str, int]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]


def import_graph(
    source: Source,
    *,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    context: ir.Context | None = None,
) -> ir.Module:
    """Carry a model over to `torch.operator` ops, with only the types that the model itself states."""
    from tmpatch.importer.emit import emit_module
    from tmpatch.importer.reader import read_model

    return emit_module(read_model(source, dims, input_shapes), context)


def load_model(
    source: Source, *, dims: Dims | None = None, input_shapes: InputShapes | None = None
) -> onnx.ModelProto:
    """A new model with the nodes and names that `import_graph` sees, and its weights loaded."""
    from tmpatch.importer.export import export_model
    from tmpatch.importer.reader import read_model

    return export_model(read_model(source, dims, input_shapes))


def parse_mlir(
    source: str | os.PathLike[str] | bytes, context: ir.Context | None = None, name: str | None = None
) -> ir.Module:
    """Parse MLIR text or bytecode. `name` stands for the file in locations and messages."""
    from tmpatch.importer.mlir_files import parse

    return parse(source, context, name)
