"""The files that make up a model: itself and its external data."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer.held_weights import HeldWeights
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


def whole_model(
    source: Source,
    data_dir: StrPath | None,
    *,
    without: Collection[str] = (),
    held: HeldWeights | None = None,
) -> ModelProto:
    """A copy of the model as its file has it, `without` those initializers. All that is not `held` is inside."""
    original, weights = open_model(source, data_dir)
    proto = ModelProto()
    proto.CopyFrom(original)
    for index in reversed(range(len(proto.graph.initializer))):
        if proto.graph.initializer[index].name in without:
            del proto.graph.initializer[index]

    def take_data(tensor: TensorProto) -> memoryview:
        data = weights.bytes_of(tensor, tensor.name)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        return data

    if held:
        for tensor in proto.graph.initializer:
            if _lies_elsewhere(tensor):
                held.store(tensor, take_data(tensor))
    for tensor in filter(_lies_elsewhere, _tensors(proto)):
        tensor.raw_data = bytes(take_data(tensor))
    return proto


def _lies_elsewhere(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL or any(
        e.key == SPAN_KEY for e in tensor.external_data
    )


def _tensors(message: Message) -> Iterator[TensorProto]:
    for field, value in message.ListFields():
        kind = field.message_type.name if field.message_type else ""
        if kind == "TensorProto" or kind in _MAY_HOLD_TENSORS:
            for each in [value] if isinstance(value, Message) else value:
                yield from [each] if isinstance(each, TensorProto) else _tensors(each)
