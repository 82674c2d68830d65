"""Strings as indices into one table, in a model that only moves them, compares them and looks them up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from onnx import AttributeProto, TensorProto, helper

from tmpatch.graph.dtype import BOOL, BY_CODE
from tmpatch.importer.graph import Graph, Model, ModelNode, all_nodes, sort_and_prune
from tmpatch.importer.types import element_of, with_element

ML = "ai.onnx.ml"
_STRING, _INDEX = TensorProto.STRING, TensorProto.INT64

_MOVE_FIRST = """Compress ConcatFromSequence Expand Flatten Gather GatherElements GatherND Identity Optional
    OptionalGetElement Reshape ReverseSequence SequenceAt SequenceErase Slice Split SplitToSequence Squeeze Tile
    Transpose Unsqueeze ai.onnx.ml.ArrayFeatureExtractor"""
# The inputs that may be strings. The results of the first kind of op then are too.
_MOVERS = {
    **dict.fromkeys(_MOVE_FIRST.split(), slice(1)),
    **dict.fromkeys(("Concat", "SequenceConstruct"), slice(None)),
    "SequenceInsert": slice(2),
    "Where": slice(1, 3),
}
_READERS = dict.fromkeys(("Equal", "OptionalHasElement", "SequenceLength", "Shape", "Size"), slice(2))
_LABELS = "classlabels_strings"
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}


class _NeedsText(Exception):
    """A node computes with the characters of a string."""


def index_strings(model: Model) -> tuple[list[str], set[str]]:
    """Returns the table, and the graph's values that were strings. If a node needs text, they all stay strings."""
    _skip_round_trips(model.graph)
    indexer = _Indexer(model)
    try:
        names = indexer.plan(model.graph, set())
    except _NeedsText:
        return [], set()
    for edit in indexer.edits:
        edit()
    return [text.decode(errors="surrogateescape") for text in indexer.table], names


def _skip_round_trips(graph: Graph) -> None:
    """An integer that is cast to a string and on to a number might as well be cast at once."""
    casts = {
        node.outputs[0]: node
        for node in graph.nodes
        if node.op == "Cast" and not node.domain and "to" in node.attributes
        if len(node.inputs) == len(node.outputs) == 1
    }

    def element(name: str) -> int:
        return casts[name].attributes["to"].i if name in casts else element_of(graph.types.get(name))

    is_changed = False
    for node in casts.values():
        if node.inputs[0] in casts and element(node.inputs[0]) == _STRING:
            source = casts[node.inputs[0]].inputs[0]
            if (dtype := BY_CODE.get(element(source))) and (dtype.is_integer or dtype is BOOL):
                node.inputs, is_changed = [source], True
    if is_changed:
        sort_and_prune(graph, outer={})


class _Indexer:
    """Changes nothing until the whole model is known to do without text."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.edits: list[Callable[[], object]] = []
        self.table: dict[bytes, int] = {}
        # A classifier's labels come first, so that a label's index is the number of its class.
        for node in all_nodes(model.graph):
            if _LABELS in node.attributes:
                self._indices(node.attributes[_LABELS].strings)

    def plan(self, graph: Graph, outer: set[str]) -> set[str]:
        """The names of the strings that the graph sees."""
        strings = outer.difference(graph.inputs, graph.initializers)
        strings.update(name for name in graph.inputs if element_of(graph.types.get(name)) == _STRING)
        for name, tensor in graph.initializers.items():
            if isinstance(tensor, TensorProto) and tensor.data_type == _STRING:
                strings.add(name)
                self.edits.append(partial(graph.initializers.__setitem__, name, self._tensor(tensor, name)))
        for node in graph.nodes:
            made = self._node(node, strings)
            strings.difference_update(node.outputs)
            strings.update(filter(None, made))
        retyped = [name for name in strings if element_of(graph.types.get(name)) == _STRING]
        self.edits.append(
            partial(graph.types.update, {n: with_element(graph.types[n], _INDEX) for n in retyped})
        )
        return strings

    def _node(self, node: ModelNode, strings: set[str]) -> Sequence[str]:
        """The outputs that are strings."""
        op = f"{node.domain}.{node.op}" if node.domain else node.op
        given = [name for name in node.inputs if name in strings]
        if node.domain == ML and node.op in ("CategoryMapper", "LabelEncoder", "OneHotEncoder"):
            return self._encoder(node, bool(given))
        if given and given == node.inputs[_MOVERS.get(op) or _READERS.get(op, slice(0))]:
            return node.outputs if op in _MOVERS else []
        makes_text = op in ("Cast", "SequenceEmpty") and any(
            node.attributes[name].i == _STRING for name in ("to", "dtype") if name in node.attributes
        )
        if makes_text and given == node.inputs:
            self._change(node, **{"to" if given else "dtype": _INDEX})
            return node.outputs
        if given or makes_text:
            raise _NeedsText
        if node.subgraphs:
            return self._graphs(node, strings)
        if node.domain == ML and node.op in _INTEGER_LABELS and (labels := _texts(node, _LABELS)):
            self._change(node, _LABELS, **{_INTEGER_LABELS[node.op]: self._indices(labels)})
            return node.outputs[:1]
        return self._constant(node) if op == "Constant" else []

    def _graphs(self, node: ModelNode, strings: set[str]) -> Sequence[str]:
        seen = [(graph, self.plan(graph, strings)) for graph in node.subgraphs.values()]
        first, *others = ([name in names for name in graph.outputs] for graph, names in seen)
        if any(map(any, [first, *others])) and (node.op != "If" or others != [first]):
            raise _NeedsText
        return [name for name, is_string in zip(node.outputs, first) if is_string]

    def _constant(self, node: ModelNode) -> Sequence[str]:
        for name, attribute in node.attributes.items():
            if name == "value" and attribute.t.data_type == _STRING:
                self._change(node, value=self._tensor(attribute.t, node.name))
            elif name == "value_string":
                self._change(node, name, value_int=self._indices([attribute.s])[0])
            elif name == "value_strings":
                self._change(node, name, value_ints=self._indices(attribute.strings))
            else:
                continue
            return node.outputs
        return []

    def _encoder(self, node: ModelNode, takes_strings: bool) -> Sequence[str]:
        if node.op == "CategoryMapper" or (node.op == "LabelEncoder" and self._model.opsets[ML] < 2):
            return self._two_way_encoder(node, takes_strings)
        side = "cats" if node.op == "OneHotEncoder" else "keys"
        if bool(keys := self._side(node, side)) != takes_strings:
            raise _NeedsText
        if keys:
            self._change(node, f"{side}_strings", f"{side}_tensor", **{f"{side}_int64s": self._indices(keys)})
        if not (values := self._side(node, "values")):
            return []
        default, *indices = self._indices([*(self._side(node, "default") or [_default(node)])[:1], *values])
        dropped = ("values_strings", "values_tensor", "default_tensor")
        self._change(node, *dropped, values_int64s=indices, default_int64=default)
        return node.outputs

    def _two_way_encoder(self, node: ModelNode, takes_strings: bool) -> Sequence[str]:
        """Its input's type says which way it maps. It becomes the later LabelEncoder, and the last key counts."""
        if node.op == "CategoryMapper":
            indices = self._indices(_texts(node, "cats_strings"))
            numbers: Sequence[int] = node.attributes.get("cats_int64s", AttributeProto()).ints
        else:
            indices = self._indices(_texts(node, "classes_strings"))
            numbers = range(len(indices))
        if not indices or len(indices) != len(numbers):
            raise _NeedsText
        pairs = dict(zip(indices, numbers) if takes_strings else zip(numbers, indices))
        default = {} if takes_strings else {"default_int64": self._indices([_default(node)])[0]}
        dropped = ("cats_strings", "cats_int64s", "classes_strings")
        self._change(node, *dropped, keys_int64s=list(pairs), values_int64s=list(pairs.values()), **default)
        opsets = self._model.opsets
        self.edits += [
            partial(setattr, node, "op", "LabelEncoder"),
            partial(opsets.update, {ML: max(opsets[ML], 2)}),
        ]
        return [] if takes_strings else node.outputs

    def _side(self, node: ModelNode, side: str) -> Sequence[bytes]:
        """An encoder's keys or values, if they are strings."""
        tensor = node.attributes.get(f"{side}_tensor", AttributeProto()).t
        if tensor.data_type == _STRING:
            return self._model.weights.strings_of(tensor, node.name)
        return _texts(node, f"{side}_strings")

    def _indices(self, texts: Iterable[bytes]) -> list[int]:
        return [self.table.setdefault(text, len(self.table)) for text in texts]

    def _tensor(self, tensor: TensorProto, name: str) -> TensorProto:
        indices = self._indices(self._model.weights.strings_of(tensor, name))
        return TensorProto(data_type=_INDEX, dims=tensor.dims, int64_data=indices)

    def _change(self, node: ModelNode, /, *dropped: str, **added: int | list[int] | TensorProto) -> None:
        def edit() -> None:
            kept = {name: each for name, each in node.attributes.items() if name not in dropped}
            node.attributes = kept | {name: attribute(name, value) for name, value in added.items()}

        self.edits.append(edit)


def attribute(name: str, value: int | list[int] | TensorProto) -> AttributeProto:
    return helper.make_attribute(
        name, value, attr_type=AttributeProto.INTS if isinstance(value, list) else None
    )


def _texts(node: ModelNode, name: str) -> Sequence[bytes]:
    return node.attributes[name].strings if name in node.attributes else []


def _default(node: ModelNode) -> bytes:
    return node.attributes["default_string"].s if "default_string" in node.attributes else b"_Unused"
