"""Where onnxruntime takes a node that the specification does not: it is read as there, with a warning."""

from __future__ import annotations

from tmpatch.graph import trace
from tmpatch.graph.node import Node
from tmpatch.rewrite.binding import keywords_of
from tmpatch.rewrite.registry import is_built_in
from tmpatch.rewrite.rule import Rule
from tmpatch.rewrite.schema import Schema, find_schema, newest_opsets

# On every other op, onnxruntime refuses an attribute that it does not know, and so do we.
_TAKE_ANY_ATTRIBUTE = {
    *("LayerNormalization", "SimplifiedLayerNormalization"),
    *("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
}
_INTERNAL_PREFIX = "__"


def tolerate(lapse: str) -> None:
    """Warn that the node in hand breaks the specification in this way, and say how it is read."""
    trace.frame().engine.warn(lapse)


def forgive(node: Node, rule: Rule, schema: Schema | None) -> None:
    """Drop the attributes that onnxruntime ignores, and note an op that the standard has only later."""
    is_open = not node.domain and node.op in _TAKE_ANY_ATTRIBUTE
    for name in [name for name in node.attributes if is_open or name.startswith(_INTERNAL_PREFIX)]:
        if name not in (schema.attribute_types if schema else keywords_of(rule.function)):
            tolerate(f"the op has no attribute '{name}', so it is ignored, as in onnxruntime")
            del node.attributes[name]
    is_early = schema is None and not node.domain and is_built_in(rule)
    if is_early and find_schema("", node.op, newest_opsets()[""]):
        tolerate(f"ONNX has this op only after opset {node.opset}, so it is read as its exporter meant it")
