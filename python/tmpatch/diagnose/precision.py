"""How close two right implementations come, from what lies upstream of a value and from its own scale."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import TensorProto

from tmpatch.diagnose.subgraphs import inferred_types
from tmpatch.graph.arrays import numpy_type
from tmpatch.importer.walk import all_graphs, all_nodes, reads
from tmpatch.testing.compare import Tolerance, tolerance_for


class _Rounding(enum.Flag):
    NONE = 0
    BFLOAT16 = enum.auto()
    FLOAT16 = enum.auto()
    AT_A_CUT = enum.auto()
    IN_A_NODE = enum.auto()


_NARROW_FLOATS: dict[int, _Rounding] = {
    TensorProto.BFLOAT16: _Rounding.BFLOAT16,
    TensorProto.FLOAT16: _Rounding.FLOAT16,
}
_GIVES_CODES = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm", "QOrdered")
_ROUNDS_ITS_INPUT = ("QuantizeLinear", "DynamicQuantize")
_INT8_ACCURACY = 4
_MOVES_VALUES = {
    *("Cast", "Compress", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_READS_ONLY_SIZES = ("Shape", "Size")
_OTHER_ORDER = 16
"""A slice whose largest value is this many times below the typical one is a part of its own."""
_LEAST_SLICE = 8


class Precision:
    """Where a model rounds coarsely: to a narrow float, or to the codes of a quantised type.

    What is compiled `in_integers` has no floats to show, and any of its bytes may be rounded the other way.
    """

    def __init__(self, model: onnx.ModelProto, in_integers: bool = False) -> None:
        self.in_integers = in_integers
        self._nodes = list(model.graph.node)
        self._producers = {name: node for node in self._nodes for name in node.output if name}
        self._types = {name: known.tensor_type.elem_type for name, known in inferred_types(model).items()}
        self._types.update(
            (t.name, t.data_type) for graph in all_graphs(model.graph) for t in graph.initializer
        )
        self._varying = {value.name for value in model.graph.input}
        for node in all_nodes(self._nodes):
            # Where onnx infers no type, as for contrib ops, it is mostly that of the first operand.
            if node.input and node.output and not self._types.get(node.output[0]) and not _quantises(node):
                self._types[node.output[0]] = self._types.get(node.input[0], 0)
        for node in self._nodes:
            if not self._varying.isdisjoint(reads(node)):
                self._varying.update(node.output)
        self._sources: dict[frozenset[str], dict[str, _Rounding]] = {}

    def tolerance(self, name: str, dtype: np.dtype, given: frozenset[str] = frozenset()) -> Tolerance:
        """That of the narrowest float in which the value is computed, from the `given` values on."""
        found = self._upstream_rounding(name, given)
        narrowest = next((code for code, kind in _NARROW_FLOATS.items() if kind in found), TensorProto.FLOAT)
        return tolerance_for(dtype, tolerance_for(numpy_type(narrowest)))

    def may_spread(self, name: str) -> bool:
        """Whether a difference in the last bit can become a whole step on the way to this value."""
        return bool(self._upstream_rounding(name, frozenset()) & (_Rounding.AT_A_CUT | _Rounding.IN_A_NODE))

    def cuts(self, names: Sequence[str]) -> list[str]:
        """The values upstream of these at which a difference in the last bit can become a whole step."""
        found = {name for node in self._upstream(names) for name in self._cuts_at(node)}
        return [name for name in self._producers if name in found]

    def _cuts_at(self, node: onnx.NodeProto) -> list[str]:
        names = [
            name for name in node.output if self.is_code(name) or self._types.get(name) in _NARROW_FLOATS
        ]
        names += node.input[: int(_rounds_its_input(node))]
        return [name for name in names if name in self._producers and self.can_be_shown(name)]

    def can_be_shown(self, name: str) -> bool:
        is_float = self._types.get(name) in (TensorProto.FLOAT, *_NARROW_FLOATS)
        return name in self._varying and not (self.in_integers and is_float)

    def is_code(self, name: str) -> bool:
        """Whether the value was rounded to a quantised type just now, so that a tie may fall either way."""
        op = self._producers[name].op_type if name in self._producers else ""
        is_resampled = self.in_integers and op == "Resize" and self._types.get(name) != TensorProto.FLOAT
        return op.startswith(_GIVES_CODES) or is_resampled

    def rounds_within_a_node(self, name: str, given: frozenset[str]) -> bool:
        """Whether, after the `given` values, rounding can spread where no cut reaches: in a loop or a branch."""
        return _Rounding.IN_A_NODE in self._upstream_rounding(name, given)

    def joined_parts(self, name: str) -> list[str]:
        """The values that a Concat has put side by side in this one."""
        parts, pending, seen = [], [(name, False)], set()
        while pending:
            value, is_joined = entry = pending.pop()
            node = self._producers.get(value)
            if entry in seen or node is None:
                continue
            seen.add(entry)
            if node.op_type == "Concat":
                pending += [(operand, True) for operand in node.input]
            elif node.op_type in _MOVES_VALUES:
                pending.append((node.input[0], is_joined))
            elif is_joined:
                parts.append(value)
        return parts

    def _rounds(self, node: onnx.NodeProto) -> bool:
        return _quantises(node) or any(self._types.get(name) in _NARROW_FLOATS for name in node.output)

    def _upstream_rounding(self, name: str, given: frozenset[str]) -> _Rounding:
        """What rounds on the way to a value from the `given` ones. One pass over the nodes answers for all."""
        if given not in self._sources:
            sources = self._sources[given] = {}
            for node in self._nodes:
                found = self._rounding_at(node)
                for operand in reads(node) if sources else ():
                    if operand in sources and operand not in given:
                        found |= sources[operand]
                if found and node.op_type not in _READS_ONLY_SIZES:
                    sources.update(dict.fromkeys(node.output, found))
        return self._sources[given].get(name, _Rounding.NONE)

    def _rounding_at(self, node: onnx.NodeProto) -> _Rounding:
        if node.op_type == "Constant":
            return _Rounding.NONE
        nodes, found = all_nodes([node]), _Rounding.AT_A_CUT if self._cuts_at(node) else _Rounding.NONE
        for name in (name for each in nodes if each.op_type != "Constant" for name in each.output):
            found |= _NARROW_FLOATS.get(self._types.get(name, 0), _Rounding.NONE)
        if node.op_type == "DynamicQuantizeLSTM" or any(map(self._rounds, nodes[1:])):
            found |= _Rounding.IN_A_NODE
        return found

    def _upstream(self, names: Sequence[str]) -> Iterator[onnx.NodeProto]:
        pending, seen = list(names), set(names)
        while pending:
            node = self._producers.get(pending.pop())
            if node is not None and node.op_type not in _READS_ONLY_SIZES:
                yield node
                operands = [name for name in reads(node) if name not in seen]
                seen.update(operands)
                pending += operands


def _quantises(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_GIVES_CODES) or _rounds_its_input(node)


def _rounds_its_input(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(_ROUNDS_ITS_INPUT) or any(
        attribute.name == "accuracy_level" and attribute.i == _INT8_ACCURACY for attribute in node.attribute
    )


def scales(expected: np.ndarray, parts: Sequence[np.ndarray] = (), *, largest: bool = False) -> np.ndarray:
    """For each element, the typical magnitude of the part that it belongs to, or the `largest`.

    A sum's rounding error goes with its terms, so a value near zero is judged by its neighbours. But a score
    is not judged by the pixels beside it: a part is one of `parts`, or a slice of another order than the rest.
    """
    sizes = _magnitudes(expected)
    measure = np.max if largest else np.median
    scale = np.full(sizes.shape, measure(sizes[sizes > 0]) if sizes.any() else 0.0)
    for axis, length in enumerate(sizes.shape):
        if length > 1 and sizes.size >= _LEAST_SLICE * length:
            tops = sizes.max(tuple(set(range(sizes.ndim)) - {axis}), keepdims=True)
            scale = np.where((tops > 0) & (tops * _OTHER_ORDER < scale), tops, scale)
    for part in parts:
        own = _magnitudes(part)
        if own.any():
            is_from_it = np.isin(sizes, _magnitudes(part.astype(expected.dtype)))
            scale = np.where(is_from_it, np.minimum(scale, measure(own[own > 0])), scale)
    return scale


def _magnitudes(array: np.ndarray) -> np.ndarray:
    sizes = np.abs(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64))
    return np.where(np.isfinite(sizes), sizes, 0)
