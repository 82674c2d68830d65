"""From a path, bytes or a ModelProto to a ModelProto and the means to find its weights."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.files import StrPath
from tmpatch.importer.formats import read_file, sniff, without_bom
from tmpatch.importer.sources import Source
from tmpatch.importer.weights import Weights
from tmpatch.importer.wire import without_weights
from tmpatch.processes.isolate import isolated

# Protobuf itself stops at about 32.
MAX_GRAPH_DEPTH = 30
_SECONDS_TO_PARSE = 60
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
    if not kind.startswith("onnx"):
        raise InvalidModel(f"{name} is {'text' if kind == 'mlir' else 'MLIR bytecode'}, not an ONNX model")
    try:
        if kind == "onnxtxt":
            return _parse_text(without_bom(bytes(data)).decode(errors="replace"), name)
        return onnx.ModelProto.FromString(without_weights(data))
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise Unsupported(f"{name}: {TOO_DEEP}") from None
        raise InvalidModel(f"{name} is truncated or corrupt, or not an ONNX model") from None


def _parse_text(text: str, name: str) -> onnx.ModelProto:
    """In a child, since deep nesting overflows the parser's stack."""
    ending = isolated(lambda _: _serialized(text, name), timeout=_SECONDS_TO_PARSE)
    if ending.how in ("crashed", "hung"):
        raise InvalidModel(f"{name} is corrupt or nested too deeply: ONNX's parser {ending.how} on it")
    return onnx.ModelProto.FromString(ending.result(f"parsing {name}"))


def _serialized(text: str, name: str) -> bytes:
    try:
        return bytes(onnx.parser.parse_model(text).SerializeToString())
    except Exception as error:  # Whatever the C++ parser throws.
        cause = error.args[0] if error.args else error
        detail = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise InvalidModel(f"{name} is not valid ONNX text: {' '.join(detail.split())[:500]}") from None
