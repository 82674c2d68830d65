"""How the objects that cannot be copied are found again, or rebuilt, in a spawned process."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle
from torch_mlir import ir

from tmpatch.graph.context import new_context
from tmpatch.graph.dtype import DType
from tmpatch.rewrite.registry import PLUGIN_PREFIX, find_target, installed_name, load_rules
from tmpatch.targets.target import Target


def reducer() -> Callable[[Any], Any]:
    # No import would find a plug-in file, so the functions in it are sent whole.
    for name, module in list(sys.modules.items()):
        if name.startswith(PLUGIN_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    return _reduce


def _reduce(value: Any) -> Any:
    if isinstance(value, ir.Module):
        bytecode = io.BytesIO()
        value.operation.write_bytecode(bytecode)
        return _module, (bytecode.getvalue(), value.context.allow_unregistered_dialects)
    if isinstance(value, ir.Context):
        return _context, (value.allow_unregistered_dialects,)
    if isinstance(value, DType):
        return DType.from_onnx, (value.code,)
    if isinstance(value, ModuleType) and value.__name__.startswith(PLUGIN_PREFIX):
        return _plugin, (value.__file__,)
    if isinstance(value, Target) and (name := installed_name(value)):
        return find_target, (name,)
    return NotImplemented


def _context(allows_unregistered: bool) -> ir.Context:
    context = new_context()
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = allows_unregistered
    return context


def _module(bytecode: bytes, allows_unregistered: bool) -> ir.Module:
    return ir.Module.parse(bytecode, _context(allows_unregistered))


@functools.cache
def _plugin(path: str) -> Any:
    return load_rules(path)[0]
