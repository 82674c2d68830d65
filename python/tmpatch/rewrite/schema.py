"""What ONNX's schemas say about an op: its version at an opset, its defaults, and what it accepts."""

from __future__ import annotations

import functools
from typing import Any

from tmpatch.errors import InvalidModel
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.dtype import DType
from tmpatch.graph.node import Node
from tmpatch.private_apis import onnx_opset_ranges

# A hint about memory in the first opsets, without meaning.
LEGACY_HINT = "consumed_inputs"

# The built-in rules know every op up to these.
_PINNED_OPSETS = {"": 29, "ai.onnx.ml": 5}

_ATTRIBUTE_TYPES: dict[str, tuple[type, ...]] = {
    "INT": (int,),
    "FLOAT": (float, int),
    "STRING": (str,),
    "INTS": (list,),
    "FLOATS": (list,),
    "STRINGS": (list,),
}


class Schema:
    def __init__(self, proto: Any) -> None:
        import onnx

        self.proto = proto
        self.version: int = proto.since_version
        self.attribute_types = {name: attribute.type.name for name, attribute in proto.attributes.items()}
        self.graphs = sorted(name for name, type in self.attribute_types.items() if type == "GRAPH")
        self.defaults = {
            name: decoded(onnx.helper.get_attribute_value(attribute.default_value))
            for name, attribute in proto.attributes.items()
            if attribute.default_value.type
        }
        self._required = [
            name for name, attribute in proto.attributes.items() if attribute.required and name != LEGACY_HINT
        ]
        self._inputs = [(p.name, p.type_str, p.types, p.option.name, p.is_homogeneous) for p in proto.inputs]
        self._output_variables = [p.type_str if p.is_homogeneous else "" for p in proto.outputs]
        self._input_range = range(proto.min_input, proto.max_input + 1)
        self._output_range = range(1, proto.max_output + 1)

    def check(self, node: Node) -> dict[str, DType]:
        """Raise InvalidModel unless the node fits. Returns the element type of each type variable."""
        if len(node.inputs) not in self._input_range:
            raise InvalidModel(f"it cannot have {len(node.inputs)} inputs")
        if len(node.outputs) not in self._output_range:
            raise InvalidModel(f"it cannot have {len(node.outputs)} outputs")
        for name, value in node.attributes.items():
            if name not in self.attribute_types:
                raise InvalidModel(f"version {self.version} of the op has no attribute '{name}'")
            if not isinstance(value, _ATTRIBUTE_TYPES.get(self.attribute_types[name], object)):
                raise InvalidModel(f"the attribute '{name}' must be of type {self.attribute_types[name]}")
        for name in self._required:
            if name not in node.attributes:
                raise InvalidModel(f"the attribute '{name}' is required")
        bound: dict[str, DType] = {}
        for position, x in enumerate(node.inputs):
            name, variable, allowed, option, homogeneous = self._inputs[min(position, len(self._inputs) - 1)]
            if x is None and option == "Single":
                raise InvalidModel(f"the input '{name}' is required")
            if isinstance(x, Tensor):
                spelt = f"tensor({x.dtype.onnx_name})"
                # An optional that is known to be present is its element.
                if spelt not in allowed and f"optional({spelt})" not in allowed:
                    raise InvalidModel(f"the input '{name}' cannot be {x.dtype}")
                if homogeneous and bound.setdefault(variable, x.dtype) is not x.dtype:
                    raise InvalidModel(f"the input '{name}' is {x.dtype}, but must be {bound[variable]}")
            elif isinstance(x, Composite) and all(type.startswith("tensor") for type in allowed):
                raise InvalidModel(f"the input '{name}' must be a tensor")
        return bound

    def output_variable(self, position: int) -> str:
        return self._output_variables[min(position, len(self._output_variables) - 1)]


def decoded(value: Any) -> Any:
    """An attribute's value from a proto, as rules get it."""
    if isinstance(value, list):
        return [decoded(element) for element in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


@functools.cache
def newest_opsets() -> dict[str, int]:
    return {domain: newest for domain, (_, newest) in onnx_opset_ranges().items()}


def pinned_opset(domain: str) -> int:
    """The opset to take where nobody names one. A newer onnx does not move it."""
    return min(_PINNED_OPSETS.get(domain, 1), newest_opsets().get(domain, 1))


@functools.cache
def find_schema(domain: str, op: str, opset: int) -> Schema | None:
    import onnx

    try:
        proto = onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    return Schema(proto) if proto.since_version == opset else find_schema(domain, op, proto.since_version)
