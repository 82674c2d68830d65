"""Naming a module's entry point, and writing its metadata on it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.ir.declared import parse_type
from tmpatch.ir.dtype import DType
from tmpatch.pipeline import entry_function, functions
from tmpatch.vmfb.metadata import ENTRY, KEY, Archive, Metadata, Value, fingerprint

if TYPE_CHECKING:
    from tmpatch.importer.graph import Model

_FIRST_IR_VERSION_WITH_DEFAULTS = 4


def describe_entry(module: ir.Module, model: Model | None, archive: Archive | None) -> None:
    """Without the `model`, as for MLIR, the names are `input0`, `output0` and so on."""
    function = entry_function(module)
    types = function.attributes["function_type"].value
    inputs = model.graph.inputs if model else [f"input{index}" for index in range(len(types.inputs))]
    outputs = model.graph.outputs if model else [f"output{index}" for index in range(len(types.results))]
    metadata = Metadata(
        [_value(name, each, model) for name, each in zip(inputs, types.inputs, strict=True)],
        [_value(name, each, model) for name, each in zip(outputs, types.results, strict=True)],
        _defaults(model) if model else [],
        {name: fingerprint(array) for name, array in model.constants.items()} if model else {},
        archive,
    )
    if any(other != function and other.attributes["sym_name"].value == ENTRY for other in functions(module)):
        raise TmpatchError(f"the first public function becomes @{ENTRY}, but another has that name")
    with module.context:
        function.attributes["sym_name"] = ir.StringAttr.get(ENTRY)
        function.attributes["iree.reflection"] = ir.DictAttr.get({KEY: ir.StringAttr.get(metadata.to_json())})


def _value(name: str, compiled: ir.Type, model: Model | None) -> Value:
    declared = parse_type(str(compiled))
    if not declared.is_tensor or declared.dtype is None or declared.shape is None:
        raise Unsupported(f"{name!r} has the type {compiled}, which cannot cross to or from IREE")
    stated = model.graph.types.get(name) if model else None
    names = [dim.dim_param for dim in stated.tensor_type.shape.dim] if stated else []
    if len(names) != len(declared.shape):
        names = [""] * len(declared.shape)
    shape = [
        size if size is not None else dim if dim and isinstance(dim, str) else None
        for size, dim in zip(declared.shape, names)
    ]
    return Value.tensor(name, declared.dtype, shape)


def _defaults(model: Model) -> list[Value]:
    if model.proto.ir_version < _FIRST_IR_VERSION_WITH_DEFAULTS:
        return []
    inputs = {info.name for info in model.proto.graph.input} - model.constants.keys()
    return [
        Value.tensor(tensor.name, DType.from_onnx(tensor.data_type), list(tensor.dims))
        for tensor in model.proto.graph.initializer
        if tensor.name in inputs and isinstance(tensor.name, str)
    ]
