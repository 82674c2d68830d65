"""Reads the ops of one function as nodes, given what is known about their operands."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch_mlir import ir

from tmpatch.errors import InvalidModel, NoGradient, TmpatchError, Unsupported, describe_exception
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.declared import Declared
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.node import (
    DOMAIN,
    GRAPH_NAMES,
    OPSET,
    OTHER_OPSETS,
    Node,
    identity,
    name_and_position,
    node_info,
)
from tmpatch.graph.trace import Value
from tmpatch.report import Blocker, NodeInfo, Rewrite, printable
from tmpatch.rewrite import protos
from tmpatch.rewrite.binding import bind_rule
from tmpatch.rewrite.choices import STAYS
from tmpatch.rewrite.dispatch import Dispatcher, Outcome, RuleFault, rules_behind
from tmpatch.rewrite.operators import Reader, elements_tensor, tensor_of
from tmpatch.rewrite.schema import find_schema, newest_opsets, pinned_opset
from tmpatch.targets.target import Target

_INPUT_DIMS = "torch.onnx_meta.input_dims"


class Untyped:
    """A value that rules cannot take. `why` is None if it comes from a node that was reported already."""

    def __init__(self, why: str | None) -> None:
        self.why = why

    def __repr__(self) -> str:
        return "unknown"


class Unchecked(Exception):
    """A node depends on a blocked one, so there is nothing to add about it."""


def function_opsets(function: ir.Operation) -> dict[str, int]:
    attributes = function.attributes
    others = attributes.get(OTHER_OPSETS)
    entries = [(entry.name, entry.attr) for entry in others] if isinstance(others, ir.DictAttr) else []
    entries += [("", attributes[OPSET])] if OPSET in attributes else []
    return {
        "" if domain == "ai.onnx" else domain: version.value
        for domain, version in entries
        if isinstance(version, ir.IntegerAttr) and 0 < version.value < 2**31
    }


class FunctionReader(Reader):
    """`facts` has what is known about each value: more than its type says, such as which dims are equal."""

    def __init__(self, function: ir.Operation, dispatcher: Dispatcher, domains_are_kept: bool) -> None:
        super().__init__()
        self.facts: dict[ir.Value, Any] = {}
        self.values: dict[ir.Value, Value] = {}
        """What stands for each node's results in the function's graph."""
        self._dispatcher = dispatcher
        self._domains_are_kept = domains_are_kept
        self.namesakes: list[tuple[Dim, Dim, str]] = []
        """The inputs' dims that are taken to equal an earlier one of their name, and what to say if they do not."""
        if _INPUT_DIMS in function.attributes and len(function.regions[0].blocks):
            self._name_dims(function.regions[0].blocks[0].arguments, function.attributes[_INPUT_DIMS])

    def _name_dims(self, arguments: Sequence[ir.Value], names: ir.Attribute) -> None:
        named: dict[str, tuple[Dim, str]] = {}
        for argument, row in zip(arguments, self.attributes({"torch.onnx.names": names})["names"]):
            declared = self.declared(argument)
            if declared.is_complete and isinstance(row, list) and len(row) == declared.rank:
                value = Value(declared.text, mlir=argument)
                label = name_and_position(argument.location)[0] or argument.arg_number
                sizes: list[Size] = list(aten.fresh_shape(value, declared.shape or ()))
                for axis, (size, name) in enumerate(zip(sizes, map(str, row))):
                    if isinstance(size, Dim) and size.atom and name:
                        size.atom.name = name
                        place = f"axis {axis} of input '{label}'"
                        first, first_place = named.setdefault(name, (size, place))
                        sizes[axis] = first
                        if first is not size:
                            message = (
                                f"{first_place} and {place} are both called '{name}', but differ; "
                                "if they may, use --independent-dims (independent_dims=True in Python)"
                            )
                            self.namesakes.append((size, first, printable(message)))
                self.facts[argument] = tensor_of(value, declared, sizes)

    def fact(self, value: ir.Value) -> Any:
        try:
            return self.facts[value]
        except KeyError:
            fact = self.facts[value] = self.from_type(value, Value(self.declared(value).text, mlir=value))
            return fact

    def from_type(self, source: ir.Value, value: Value) -> Any:
        """What the type of `source` says about `value`, which is it or a copy of it."""
        declared = self.declared(source)
        if not declared:
            return None
        if not declared.is_tensor:
            return Untyped(
                f"an operand from outside the graph is a {declared.text}, and only tensors can cross "
                "the boundary of a compiled function; give tmpatch the .onnx file, whose inputs it flattens"
            )
        if not declared.is_complete:
            return Untyped(
                "the rank or element type of an operand is unknown, and MLIR's lowerings need both"
            )
        tensor, owner = tensor_of(value, declared), source.owner
        if getattr(owner, "name", None) == "torch.vtensor.literal" and not tensor.dtype.is_narrow:
            constant = elements_tensor(owner.attributes["value"])
            return Tensor(tensor.shape, tensor.dtype, value, constant.load, is_literal=True)
        return tensor

    def node(self, op: ir.Operation, name: str, fact: Callable[[ir.Value], Any]) -> Node:
        """The node's identity and operands; `complete` reads the rest, and can fail."""
        domain, _, op_type = name.rpartition(".")
        opset = self._dispatcher.opsets.get(domain, 1 if domain == "tmpatch" else 0)
        inputs, outputs = list(map(fact, op.operands)), list(map(self.output, op.results))
        attributes = dict(op.attributes.items())
        opset = getattr(attributes.get(OPSET), "value", opset)
        return Node(op_type, domain, opset, inputs, {}, outputs, attributes, op)

    def complete(self, node: Node, graphs: Sequence[Any]) -> None:
        node.attributes = self.attributes(node.mlir_attributes or {})
        if not self._domains_are_kept and not node.domain:
            self._recover_domain(node)
        if not node.opset:
            missing = (
                f"the opset of '{node.domain}' is not declared"
                if node.domain
                else f"its function has no {OPSET}"
            )
            raise InvalidModel(f"{missing}, so its meaning is unknown")
        if graphs:
            node.attributes.update(zip(self._graph_names(node, len(graphs)), graphs))
        for x in node.inputs:
            if isinstance(x, Untyped):
                if self._dispatcher.table.choices.for_node(node) not in STAYS:
                    self._dispatcher.table.for_node(node)  # an op that nothing knows is a blocker of its own
                raise Unsupported(x.why) if x.why else Unchecked

    def _graph_names(self, node: Node, count: int) -> Sequence[str]:
        stated = (node.mlir_attributes or {}).get(GRAPH_NAMES)
        if isinstance(stated, ir.ArrayAttr) and len(stated) == count:
            return [str(name) for name in self.attributes({"torch.onnx.names": stated})["names"]]
        schema = find_schema(node.domain, node.op, node.opset)
        if schema is None:
            return ["body"]
        if count < len(schema.graphs) and not any(schema.proto.attributes[g].required for g in schema.graphs):
            raise Unsupported(
                f"stock's importer did not say which of {' and '.join(schema.graphs)} it has; "
                "give tmpatch the .onnx file"
            )
        if count != len(schema.graphs):
            raise InvalidModel(f"it has {count} graphs, but takes {len(schema.graphs)}")
        return schema.graphs

    def _recover_domain(self, node: Node) -> None:
        """Stock's importer drops domains. Take the one whose op has the node's form, and never guess."""
        table, opsets = self._dispatcher.table, self._dispatcher.opsets
        if isinstance(stated := (node.mlir_attributes or {}).get(DOMAIN), ir.StringAttr):
            if (domain := stated.value_bytes.decode(errors="replace")) not in ("", "ai.onnx"):
                node.domain, node.opset = domain, opsets.get(domain) or pinned_opset(domain)
            return
        listed = sorted(filter(None, opsets))
        domains = [d for d in listed if table.for_op(d, node.op) or find_schema(d, node.op, opsets[d])]
        if (
            not domains
            and not table.for_op("", node.op)
            and not find_schema("", node.op, newest_opsets()[""])
        ):
            # onnxruntime lets a model leave out the opsets of the other domains.
            domains = table.domains_with(node.op)
            opsets = {domain: pinned_opset(domain) for domain in domains}
        if not domains:
            return
        if node.opset and find_schema("", node.op, node.opset):
            domains.insert(0, "")
        readings = [dataclasses.replace(node, domain=domain, opset=opsets[domain]) for domain in domains]
        fitting = readings if len(readings) == 1 else [r for r in readings if self._fits(r)] or readings[:1]
        rivals = [r for r in fitting[1:] if not all(x.same_as_standard for x in table.for_op(r.domain, r.op))]
        if rivals:
            raise Unsupported(
                f"stock's importer dropped its domain, and it could as well be the op of '{rivals[0].domain}'; "
                f'give tmpatch the .onnx file, or the op the attribute {DOMAIN} = "{fitting[0].domain}" '
                f'or "{rivals[0].domain}"'
            )
        node.domain, node.opset = fitting[0].domain, fitting[0].opset

    def _fits(self, node: Node) -> bool:
        warnings = dict(self._dispatcher.warnings)
        try:
            rules, schema = self._dispatcher.table.for_node(node)
            if schema:
                schema.check(node)
            else:
                bind_rule(rules[0].function, rules[0].name, node, None)
                self._dispatcher.evaluate(node)
        except Exception as error:  # a rule need not cope with another op's operands
            return isinstance(error, Unsupported) and "attribute" not in str(error)
        finally:
            self._dispatcher.warnings = warnings
        return True

    def fallback_types(self, node: Node) -> list[Declared]:
        """The result types of a node that no rule took."""
        if all(declared.is_complete or not declared for declared in node.outputs):
            return list(node.outputs)
        schema = find_schema(node.domain, node.op, min(node.opset, newest_opsets().get(node.domain, 0)))
        inferred = protos.infer_types(node, schema) if schema else node.outputs
        return [old if old.is_complete or not old else new for old, new in zip(node.outputs, inferred)]

    def blocker(self, op: ir.Operation, node: Node, error: Exception) -> Blocker:
        if isinstance(error, NoGradient) and error.node and error.node.source:
            op, node = error.node.source, error.node
        return blocker_for(
            node_info(op, node), error, next((rule.name for rule in rules_behind(error)), None)
        )


def blocker_for(node: NodeInfo, error: Exception, name: str | None) -> Blocker:
    """`name` is that of the rule, pattern or pass that has raised."""
    if isinstance(error, TmpatchError):
        return Blocker(
            node, "invalid" if isinstance(error, InvalidModel) else "unsupported", str(error), name
        )
    cause = str(error) if isinstance(error, RuleFault) else describe_exception(error)
    return Blocker(node, "rule-error", f"{name}: {cause}" if name else cause, name)


def rewrites_of(op: ir.Operation, node: Node, outcome: Outcome, target: Target) -> dict[Hashable, Rewrite]:
    """For the node, or for each of the nodes that were fused."""
    if fusion := outcome.fusion:
        name, flag, shared = fusion.pattern.name, fusion.pattern.flag, fusion.pattern.shared
        return {
            key: Rewrite(node_info(each.source, each), name, flag, "it is part of a pattern")
            for key, each in fusion.sources.items()
            if each is node or each.op not in shared
        }
    rule = outcome.rule
    assert rule is not None
    return {
        identity(op): Rewrite(
            node_info(op, node), rule.name, rule.flag, outcome.reason or target.reason(rule)
        )
    }
