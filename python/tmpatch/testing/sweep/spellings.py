"""Other ways to write the same node, which any recipe's model may be given once its answer is known."""

from __future__ import annotations

import onnx
from onnx import AttributeProto, defs

from tmpatch.importer.walk import all_nodes
from tmpatch.rewrite.schema import find_schema
from tmpatch.testing.sweep.dice import Dice

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_SCALARS = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)


def respell(model: onnx.ModelProto, dice: Dice) -> None:
    """State some defaults, and leave some last inputs and outputs out by an empty name."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in all_nodes(model.graph.node):
        schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 1))
        if schema is None or not onnx.defs.has(node.op_type, node.domain):
            continue
        inputs = sum(formal.option == _OPTIONAL for formal in schema.proto.inputs[len(node.input) :])
        if inputs and dice.chance(0.25):
            node.input.extend([""] * dice.integer(1, inputs))
        # All or none, since BatchNormalization allows no other count.
        outputs = sum(formal.option == _OPTIONAL for formal in schema.proto.outputs[len(node.output) :])
        if outputs and dice.chance(0.15):
            node.output.extend([""] * outputs)
        given = {attribute.name for attribute in node.attribute}
        for name, formal in sorted(schema.proto.attributes.items()):
            default = formal.default_value
            # In ai.onnx.ml, a default string would speak of strings where there are none.
            if name not in given and default.type in _SCALARS and "string" not in name and dice.chance(0.2):
                node.attribute.append(default)
