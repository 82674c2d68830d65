"""The files that make up a model: itself and its external data."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer.protos import open_model
from tmpatch.importer.sources import Source
from tmpatch.importer.wire import SPAN_KEY

_MAY_HOLD_TENSORS = {"GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "SparseTensorProto"}


def data_files(source: Source, data_dir: StrPath | None) -> set[Path]:
    """Every place where external data is looked for, also that of tensors which no output needs."""
    try:
        proto, weights = open_model(source, data_dir)
    except TmpatchError:  # The import will say why, and write nothing.
        return set()
    entries = (entry for tensor in _tensors(proto) for entry in tensor.external_data)
    locations = {entry.value for entry in entries if entry.key == "location"}
    return {folder / os.fsdecode(location) for location in locations for folder in weights.folders}


def without_initializers(source: Source, names: Collection[str], data_dir: StrPath | None) -> ModelProto:
    """A self-contained copy of the model, in which these inputs have lost their defaults."""
    original, weights = open_model(source, data_dir)
    proto = ModelProto()
    proto.CopyFrom(original)
    for index in reversed(range(len(proto.graph.initializer))):
        if proto.graph.initializer[index].name in names:
            del proto.graph.initializer[index]
    for tensor in _tensors(proto):
        if tensor.data_location == TensorProto.EXTERNAL or any(
            e.key == SPAN_KEY for e in tensor.external_data
        ):
            tensor.raw_data = bytes(weights.bytes_of(tensor, tensor.name))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return proto


def _tensors(message: Message) -> Iterator[TensorProto]:
    for field, value in message.ListFields():
        kind = field.message_type.name if field.message_type else ""
        if kind == "TensorProto" or kind in _MAY_HOLD_TENSORS:
            for each in [value] if isinstance(value, Message) else value:
                yield from [each] if isinstance(each, TensorProto) else _tensors(each)
