"""Naming a module's entry point, and writing its metadata on it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.backends.iree.metadata import ENTRY, KEY, Archive, Build, Metadata, ModelMetadata, fingerprint
from tmpatch.backends.iree.workers import use_of_workers
from tmpatch.backends.mlir.pipeline import entry_function, functions
from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph.declared import parse_type
from tmpatch.graph.dtype import DType
from tmpatch.graph.interface import ATTRIBUTE, Interface, Value

if TYPE_CHECKING:
    from onnx import ModelProto

    from tmpatch.importer.graph import Model

_FIRST_IR_VERSION_WITH_DEFAULTS = 4


def describe_entry(module: ir.Module, model: Model | None, archive: Archive | None, build: Build) -> None:
    """Without the `model`, as for MLIR, the names are `input0`, `output0` and so on."""
    function = entry_function(module)
    types = function.attributes["function_type"].value
    stated = function.attributes.get(ATTRIBUTE)
    interface = Interface.from_json(stated.value) if isinstance(stated, ir.StringAttr) else None
    if interface is None:
        inputs = model.graph.inputs if model else [f"input{index}" for index in range(len(types.inputs))]
        outputs = model.graph.outputs if model else [f"output{index}" for index in range(len(types.results))]
        interface = Interface(
            [_stated(name, model) for name in inputs], [_stated(name, model) for name in outputs]
        )
    metadata = Metadata(
        _as_compiled(interface.inputs, types.inputs),
        _as_compiled(interface.outputs, types.results),
        _defaults(model) if model else [],
        {name: fingerprint(array) for name, array in model.constants.items()} if model else {},
        archive,
        interface.strings,
        {name: list(array.shape) for name, array in model.constants.items()} if model else {},
        {_text(each.name): each.data_type for each in model.proto.graph.initializer} if model else {},
        _model_metadata(model.proto) if model else ModelMetadata(),
        build,
        use_of_workers(module, model.proto if model else None),
    )
    if any(other != function and other.attributes["sym_name"].value == ENTRY for other in functions(module)):
        raise TmpatchError(f"the first public function becomes @{ENTRY}, but another has that name")
    with module.context:
        function.attributes["sym_name"] = ir.StringAttr.get(ENTRY)
        function.attributes["iree.reflection"] = ir.DictAttr.get({KEY: ir.StringAttr.get(metadata.to_json())})


def _model_metadata(proto: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=_text(proto.producer_name),
        graph_name=_text(proto.graph.name),
        domain=_text(proto.domain),
        description=_text(proto.doc_string),
        graph_description=_text(proto.graph.doc_string),
        version=proto.model_version if proto.HasField("model_version") else ModelMetadata.version,
        custom_metadata_map={_text(each.key): _text(each.value) for each in proto.metadata_props},
    )


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _stated(name: str, model: Model | None) -> Value:
    """Only the names of its dims count."""
    stated = model.graph.types.get(name) if model else None
    names = [dim.dim_param for dim in stated.tensor_type.shape.dim] if stated else []
    return Value(name, "", [dim if dim and isinstance(dim, str) else None for dim in names], 0)


def _as_compiled(values: list[Value], types: Sequence[ir.Type]) -> list[Value]:
    starts = [0, *itertools.accumulate(value.tensor_count for value in values)]
    if starts[-1] != len(types):
        raise TmpatchError(f"the function's {ATTRIBUTE} does not fit its type")
    return [_refined(value, types[start + value.is_optional]) for value, start in zip(values, starts)]


def _refined(value: Value, compiled: ir.Type) -> Value:
    """With the type and sizes of the tensor that holds its elements."""
    declared = parse_type(str(compiled))
    if not declared.is_tensor or declared.dtype is None or declared.shape is None:
        raise Unsupported(f"{value.name!r} has the type {compiled}, which cannot cross to or from IREE")
    names = value.shape if len(value.shape) == len(declared.shape) else [None] * len(declared.shape)
    shape = [
        size if size is not None else dim if isinstance(dim, str) else None
        for size, dim in zip(declared.shape, names)
    ]
    if value.kind == "tensor":
        return Value.tensor(value.name, declared.dtype, shape)
    value = replace(value, element=value.element or declared.dtype.code)
    if value.carrier is not declared.dtype:
        raise TmpatchError(f"the function's {ATTRIBUTE} does not fit its type")
    return value if value.is_sequence or value.kind == "maps" else replace(value, shape=shape)


def _defaults(model: Model) -> list[Value]:
    if model.proto.ir_version < _FIRST_IR_VERSION_WITH_DEFAULTS:
        return []
    inputs = {info.name for info in model.proto.graph.input} - model.constants.keys()
    return [
        Value.tensor(tensor.name, DType.from_onnx(tensor.data_type), list(tensor.dims))
        for tensor in model.proto.graph.initializer
        if tensor.name in inputs and isinstance(tensor.name, str)
    ]
