"""From files to MLIR. Each function loads onnx or MLIR only if it needs them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tmpatch.files import StrPath, refuse_to_overwrite
from tmpatch.importer.formats import sniff
from tmpatch.importer.sources import Constants, Dims, InputShapes, Source

if TYPE_CHECKING:
    import onnx
    from torch_mlir import ir

__all__ = [
    "Constants",
    "Dims",
    "InputShapes",
    "Source",
    "import_graph",
    "is_mlir",
    "load_model",
    "parse_mlir",
    "protect_model",
    "sniff",
]


def import_graph(
    source: Source,
    *,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    constants: Constants | None = None,
    data_dir: StrPath | None = None,
    quantized_io: bool = False,
    context: ir.Context | None = None,
) -> ir.Module:
    """Carry a model over to `torch.operator` ops, with only the types that the model itself states."""
    from tmpatch.importer.emit import emit_module
    from tmpatch.importer.reader import read_model

    return emit_module(
        read_model(source, dims, input_shapes, constants, data_dir, quantized_io=quantized_io), context
    )


def load_model(
    source: Source,
    *,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    constants: Constants | None = None,
    data_dir: StrPath | None = None,
    quantized_io: bool = False,
) -> onnx.ModelProto:
    """A new model with the nodes and names that `import_graph` sees, and its weights loaded."""
    from tmpatch.importer.export import export_model
    from tmpatch.importer.reader import read_model

    return export_model(
        read_model(source, dims, input_shapes, constants, data_dir, quantized_io=quantized_io)
    )


def is_mlir(source: Source) -> bool:
    return isinstance(source, str | os.PathLike | bytes) and sniff(source) in ("mlir", "bytecode")


def protect_model(source: Source, outputs: Sequence[StrPath | None], data_dir: StrPath | None) -> None:
    """Raise if one of the `outputs` is the model's own file, or holds its external data."""
    if isinstance(source, str | os.PathLike):
        refuse_to_overwrite(outputs, [source], "the input")
    if not any(output and os.path.isfile(output) for output in outputs):
        return
    if not isinstance(source, str | os.PathLike | bytes) or sniff(source).startswith("onnx"):
        from tmpatch.importer.files_read import data_files

        refuse_to_overwrite(outputs, data_files(source, data_dir), "the model's external data")


def parse_mlir(
    source: str | os.PathLike[str] | bytes, context: ir.Context | None = None, name: str | None = None
) -> ir.Module:
    """Parse MLIR text or bytecode. `name` stands for the file in locations and messages."""
    from tmpatch.importer.mlir_files import parse

    return parse(source, context, name)
