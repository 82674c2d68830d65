"""BatchNormalization and Dropout, which compute otherwise in training."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper

from tmpatch.errors import Unsupported
from tmpatch.importer.walk import all_nodes
from tmpatch.training.nodes import Writer

_OPSET_OF_TRAINING_MODE = 14


def to_training_mode(writer: Writer, opset: int) -> None:
    for node in all_nodes(writer.graph.node):
        if (node.domain, node.op_type) == ("", "Dropout"):
            node.input[1:] = ["".join(node.input[1:2]), writer.number(True, np.dtype(bool)).name]
        elif _is_batch_norm(node) and not _trains(node):
            if opset >= _OPSET_OF_TRAINING_MODE:
                others = [each for each in node.attribute if each.name != "training_mode"]
                del node.attribute[:]
                node.attribute.extend([*others, helper.make_attribute("training_mode", 1)])
            node.output[1:] = [""] * (2 if opset >= _OPSET_OF_TRAINING_MODE else 4)
            _name_statistics(node, writer)


def running_statistics(writer: Writer, constants: Collection[str]) -> dict[str, str]:
    """Each constant that a BatchNormalization in training mode updates, with the name of its new value."""
    latest: dict[str, str] = {}
    for node in writer.graph.node:
        if any(_is_batch_norm(inner) and _trains(inner) for inner in all_nodes([node])[1:]):
            raise Unsupported(
                f"node {node.name!r} has a BatchNormalization inside, whose statistics cannot leave it"
            )
        if _is_batch_norm(node) and _trains(node):
            _name_statistics(node, writer)
            for position in (3, 4):
                if (name := node.input[position]) in constants:
                    # A layer that is applied twice updates them twice.
                    node.input[position], latest[name] = latest.get(name, name), node.output[position - 2]
    return latest


def _is_batch_norm(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == ("", "BatchNormalization")


def _trains(node: onnx.NodeProto) -> bool:
    return len(node.output) > 1 or any(each.name == "training_mode" and each.i for each in node.attribute)


def _name_statistics(node: onnx.NodeProto, writer: Writer) -> None:
    names = [*node.output, "", ""][: max(len(node.output), 3)]
    node.output[:] = [name or writer.fresh(f"{node.name}/statistic") for name in names]
