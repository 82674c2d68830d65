"""What ONNX itself can tell about a node that no rule handles: its function body, or at least its types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tmpatch.errors import Unsupported
from tmpatch.graph.arrays import from_array, to_array
from tmpatch.graph.builder import creation
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dtype import DType
from tmpatch.graph.node import Node
from tmpatch.rewrite.schema import Schema, decoded, pinned_opset


def has_function_body(schema: Schema) -> bool:
    return bool(schema.proto.has_function or schema.proto.has_context_dependent_function)


def expand_function_body(node: Node, schema: Schema, call: Callable[[Node], list[Any]]) -> list[Any]:
    """Build the simpler ops that the standard defines this one by."""
    import onnx

    if schema.proto.has_function:
        text = schema.proto.get_function_with_opset_version(
            _body_opset(node, schema.proto.function_opset_versions)
        )
    else:
        text = schema.proto.get_context_dependent_function_with_opset_version(
            _body_opset(node, schema.proto.context_dependent_function_opset_versions),
            _node_proto(node).SerializeToString(),
            [_type_proto(x).SerializeToString() for x in node.inputs],
        )
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Unsupported("no rule is for it, and ONNX gives no function body for this form")
    opsets = {entry.domain: entry.version for entry in function.opset_import}
    given = schema.defaults | node.attributes
    values = dict(zip(function.input, node.inputs))
    for inner in function.node:
        attributes = {
            a.name: given.get(a.ref_attr_name) if a.ref_attr_name else _value(a) for a in inner.attribute
        }
        results = call(
            Node(
                inner.op_type,
                inner.domain,
                opsets[inner.domain],
                [values.get(name) for name in inner.input],
                {name: value for name, value in attributes.items() if value is not None},
                [Declared() if name else Declared("!torch.none") for name in inner.output],
            )
        )
        values.update((name, result) for name, result in zip(inner.output, results) if name)
    return [values.get(name) for name in function.output]


def _body_opset(node: Node, versions: list[int]) -> int:
    """A body for a later opset may use ops in versions that no rule knows yet."""
    return max(
        (version for version in versions if version <= pinned_opset(node.domain)), default=min(versions)
    )


def infer_types(node: Node, schema: Schema) -> list[Declared]:
    """ONNX's own inference, so that the nodes after a blocked one can still be checked."""
    import onnx

    try:
        proto = _node_proto(node)
        types = {name: _type_proto(x) for name, x in zip(proto.input, node.inputs) if name}
        inferred = onnx.shape_inference.infer_node_outputs(schema.proto, proto, types)
        return [_declared(inferred.get(name, onnx.TypeProto()).tensor_type) for name in proto.output]
    except Exception:  # the node may well be invalid
        return [Declared()] * len(node.outputs)


def _declared(tensor: Any) -> Declared:
    if not tensor.elem_type or not tensor.HasField("shape"):
        return Declared()
    sizes = ",".join(str(d.dim_value) if d.HasField("dim_value") else "?" for d in tensor.shape.dim)
    return parse_type(f"!torch.vtensor<[{sizes}],{DType.from_onnx(tensor.elem_type).mlir}>")


def _value(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        raise Unsupported("no rule is for it, and its function body has control flow")
    return creation.constant(to_array(value)) if isinstance(value, onnx.TensorProto) else decoded(value)


def _node_proto(node: Node) -> Any:
    import onnx

    attributes: dict[str, Any] = {
        name: from_array(value.numpy()) if isinstance(value, Tensor) else value
        for name, value in node.attributes.items()
    }
    inputs = ["" if x is None else f"x{i}" for i, x in enumerate(node.inputs)]
    outputs = [f"y{i}" if wanted else "" for i, wanted in enumerate(node.outputs)]
    return onnx.helper.make_node(node.op, inputs, outputs, domain=node.domain, **attributes)


def _type_proto(x: Any) -> Any:
    import onnx

    if not isinstance(x, Tensor):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(
        x.dtype.code, [n if isinstance(n, int) else None for n in x.shape]
    )
