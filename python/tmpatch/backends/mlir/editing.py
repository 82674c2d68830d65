"""Small changes to a module that stock has lowered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.graph import constants
from tmpatch.graph.dtype import BY_MLIR_NAME, DType


def insert(
    before: ir.Operation, name: str, operands: Sequence[ir.Value], type: ir.Type, **attributes: Any
) -> ir.Value:
    """An op of one result, with the location of the op that it goes before. An attribute may be MLIR text."""
    parsed = {key: ir.Attribute.parse(x) if isinstance(x, str) else x for key, x in attributes.items()}
    at = ir.InsertionPoint(before)
    return ir.Operation.create(name, [type], list(operands), parsed, loc=before.location, ip=at).result


def replace_op(op: ir.Operation, *values: ir.Value) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def element_dtype(type: ir.Type) -> DType:
    """Integers without a sign count as signed."""
    name = str(type.element_type if isinstance(type, ir.ShapedType) else type).replace("index", "i64")
    return BY_MLIR_NAME.get(name) or BY_MLIR_NAME["s" + name]


def elements_of(attribute: ir.Attribute) -> np.ndarray:
    return constants.read(attribute, element_dtype(attribute.type), tuple(attribute.type.shape))


def dense(array: np.ndarray, type: ir.RankedTensorType) -> ir.Attribute:
    """Of this very type."""
    flat = np.ascontiguousarray(array.astype(element_dtype(type).numpy, copy=False)).reshape(-1)
    raw = flat if flat.dtype == bool else flat.view(f"u{flat.itemsize}")
    return ir.DenseElementsAttr.get(raw, type=type.element_type, shape=type.shape)
