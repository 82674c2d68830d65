"""Copies of a model that show its inner values, or take them from outside."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from tmpatch.graph.arrays import type_code
from tmpatch.importer.walk import all_nodes


def exposing(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """These values are outputs too, after the model's own."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    shown = {value.name for value in model.graph.output}
    stated = {value.name: value for value in model.graph.value_info}
    copy.graph.output.extend(stated.get(n, onnx.ValueInfoProto(name=n)) for n in names if n not in shown)
    return copy


def given_name(name: str) -> str:
    return f"{name}/tmpatch_given"


def cut_at(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """The users of each of these values read it from a further input, under its `given_name`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in all_nodes(copy.graph.node):
        node.input[:] = [given_name(name) if name in values else name for name in node.input]
    for name, array in values.items():
        code = type_code(array.dtype)
        copy.graph.input.append(helper.make_tensor_value_info(given_name(name), code, [None] * array.ndim))
    return copy
