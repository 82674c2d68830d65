"""From a path, bytes or a ModelProto to a ModelProto and the means to find its weights."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.files import StrPath
from tmpatch.importer import Source
from tmpatch.importer.formats import as_utf8, read_file, sniff
from tmpatch.importer.rehearsal import rehearse_parse
from tmpatch.importer.weights import Weights
from tmpatch.importer.wire import without_weights

# Protobuf itself stops at about 32.
MAX_GRAPH_DEPTH = 30
TOO_DEEP = f"subgraphs are nested beyond the limit of {MAX_GRAPH_DEPTH} levels"


def open_model(source: Source, data_dir: StrPath | None = None) -> tuple[onnx.ModelProto, Weights]:
    name = "the model"
    if isinstance(source, onnx.ModelProto):
        model, weights = source, Weights(data_dir=data_dir)
    elif isinstance(source, str | os.PathLike):
        name, data = os.fspath(source), read_file(source)
        model, weights = _parse(data, name), Weights(data, Path(source), data_dir)
    elif isinstance(source, bytes | bytearray | memoryview):
        data = memoryview(bytes(source))  # Copies only a buffer that could change under us.
        model, weights = _parse(data, name), Weights(data, data_dir=data_dir)
    else:
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not model.HasField("graph"):
        raise InvalidModel(f"{name} holds no graph: it is truncated, or not an ONNX model")
    return model, weights


def _parse(data: memoryview, name: str) -> onnx.ModelProto:
    kind = sniff(data, name)
    if kind == "onnxtxt":
        return _parse_text(as_utf8(bytes(data)).decode(errors="replace"), name)
    if kind != "onnx":
        raise InvalidModel(f"{name} is {'text' if kind == 'mlir' else 'MLIR bytecode'}, not an ONNX model")
    try:
        return onnx.ModelProto.FromString(without_weights(data))
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise Unsupported(f"{name}: {TOO_DEEP}") from None
        raise InvalidModel(f"{name} is truncated or corrupt, or not an ONNX model") from None


def _parse_text(text: str, name: str) -> onnx.ModelProto:
    rehearse_parse(lambda: onnx.parser.parse_model(text), name, len(text))
    try:
        return onnx.parser.parse_model(text)
    except Exception as error:  # Whatever the C++ parser throws.
        cause = error.args[0] if error.args else error
        detail = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise InvalidModel(f"{name} is not valid ONNX text: {' '.join(detail.split())[:500]}") from None
