"""The rank of an input that the model gives none, where the nodes that read it allow only one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping

from onnx import TensorProto, TensorShapeProto, TypeProto

from tmpatch.errors import Unsupported
from tmpatch.importer.graph import Graph, ModelNode, all_nodes
from tmpatch.importer.lapses import Warn
from tmpatch.importer.types import innermost, wrappers

# The result has the rank of the first input.
_KEEP_RANK = """Abs Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization BitwiseNot Cast CastLike Ceil
    Celu Clip Concat Conv ConvInteger ConvTranspose Cos Cosh CumSum DequantizeLinear Dropout DynamicQuantizeLinear
    Elu Erf Exp Floor GatherElements Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization
    HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log
    LogSoftmax LpNormalization LpPool MaxPool MaxUnpool MeanVarianceNormalization Mish Neg Not PRelu Pad QLinearConv
    QuantizeLinear RMSNormalization Reciprocal Relu Resize Round ScatterElements ScatterND Selu Shrink Sigmoid Sign
    Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Upsample
    Binarizer Imputer LabelEncoder Normalizer Scaler"""
_BROADCAST = """Add And BitShift Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum
    Where Xor"""
_KEEPS_RANK, _BROADCASTS = frozenset(_KEEP_RANK.split()), frozenset(_BROADCAST.split())
# The positions of inputs that have one rank.
_ALIKE = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "FusedConv"), (0, 1)),
    **dict.fromkeys(("GatherElements", "GridSample", "MaxUnpool"), (0, 1)),
    **dict.fromkeys(("Scatter", "ScatterElements"), (0, 1, 2)),
    "QLinearConv": (0, 3),
}
# The rank of the input at each position.
_FIXED_BY_OPS = {
    "GRU LSTM RNN": {0: 3, 1: 3, 2: 3, 3: 2, 4: 1, 5: 3, 6: 3, 7: 2},
    "Conv ConvTranspose": {2: 1},
    "Crop DepthToSpace ImageScaler SpaceToDepth": {0: 4},
    "Expand Pad Reshape Split Squeeze Tile TopK Unsqueeze": {1: 1},
    "Gemm FusedGemm": {0: 2, 1: 2},
    "GroupNormalization InstanceNormalization": {1: 1, 2: 1},
    "BatchNormalization Slice": {1: 1, 2: 1, 3: 1, 4: 1},
    "EyeLike Multinomial TreeEnsemble": {0: 2},
    "AffineGrid Col2Im": {0: 3, 1: 1},
    "ConstantOfShape": {0: 1},
    "EmbedLayerNormalization": {0: 2, 1: 2, 7: 2},
    "MaxRoiPool RoiAlign": {0: 4, 1: 2, 2: 1},
    "NonMaxSuppression": {0: 3, 1: 3},
    "Range": {0: 0, 1: 0, 2: 0},
    "com.microsoft.Attention": {0: 3, 1: 2, 2: 1},
}
_FIXED = {op: ranks for ops, ranks in _FIXED_BY_OPS.items() for op in ops.split()}
# The position of an input that has this many elements for each axis of the first.
_PER_AXIS = {"Tile": [(1, 1)], "Pad": [(1, 2)], "Upsample": [(1, 1)], "Resize": [(3, 1), (2, 1)]}


def settle_ranks(graph: Graph, warn: Warn) -> None:
    """The nodes must be sorted. An input that is declared a scalar may be anything for onnxruntime."""
    open_inputs = [name for name in graph.inputs if _is_tensor(graph, name) and not _stated_rank(graph, name)]
    if not open_inputs:
        return
    ranks = _Ranks(graph, set(open_inputs))
    required = dict(ranks.settled())
    # What the model states of later values may be stale, so it counts only where nothing else does.
    stated = {name: _stated_rank(graph, name) for name in graph.types if _stated_rank(graph, name)}
    implied = ranks.settled(stated)
    for name in open_inputs:
        is_scalar = graph.types[name].tensor_type.HasField("shape")
        rank = (required if is_scalar else implied).get(name)
        if rank is None or (is_scalar and not (rank and ranks.needs_axes(name))):
            continue
        if is_scalar:
            warn(
                None,
                f"input {name!r} is declared as a scalar, but is taken to have the rank {rank} that it needs",
            )
        graph.types[name] = TypeProto(tensor_type=graph.types[name].tensor_type)
        graph.types[name].tensor_type.shape.CopyFrom(
            TensorShapeProto(dim=[TensorShapeProto.Dimension()] * rank)
        )


def require_ranks(graph: Graph) -> None:
    """A sequence's items need none until one is read."""
    tensors = {
        name: innermost(proto).tensor_type
        for name in graph.inputs
        if "sequence_type" not in wrappers(proto := graph.types.get(name, TypeProto()))
    }
    names = [name for name, tensor in tensors.items() if tensor.elem_type and not tensor.HasField("shape")]
    if names:
        flags = " ".join(f"--input-shape {shlex.quote(f'{name}=?,?')}" for name in names)
        raise Unsupported(
            f"input {' and '.join(map(repr, names))} has an unknown rank, which the nodes do not settle. Give a "
            f"size or ? for each dim; for rank 2, that is {flags} "
            f"(input_shapes={dict.fromkeys(names, (None, None))} in Python)"
        )


def _is_tensor(graph: Graph, name: str) -> bool:
    return name in graph.types and graph.types[name].HasField("tensor_type")


def _stated_rank(graph: Graph, name: str) -> int:
    """0 also where there is none."""
    return len(graph.types[name].tensor_type.shape.dim)


class _Ranks:
    def __init__(self, graph: Graph, open_inputs: set[str]) -> None:
        self._nodes = list(all_nodes(graph))
        self._constants = {name: t for name, t in graph.initializers.items() if isinstance(t, TensorProto)}
        self._constants.update(
            (node.outputs[0], node.attributes["value"].t)
            for node in self._nodes
            if node.op == "Constant" and node.outputs and "value" in node.attributes
        )
        self._known = {name: len(tensor.dims) for name, tensor in self._constants.items()}
        self._known.update(
            (name, _stated_rank(graph, name))
            for name in graph.inputs
            if _is_tensor(graph, name) and name not in open_inputs
        )

    def settled(self, hints: Mapping[str, int] | None = None) -> dict[str, int]:
        """Facts flow both ways along the edges until there are no new ones. The first about a value holds."""
        known = self._known = {**(hints or {}), **self._known}
        count = -1
        while count != len(known):
            count = len(known)
            for node in [*self._nodes, *reversed(self._nodes)]:
                for name, rank in list(self._facts(node)):
                    if name:
                        known.setdefault(name, rank)
        return known

    def needs_axes(self, name: str) -> bool:
        """Whether it is a node's data. Where the standard asks for a list of one number, a scalar often does."""
        return any(node.inputs[:1] == [name] and node.op != "ConstantOfShape" for node in self._nodes)

    def _facts(self, node: ModelNode) -> Iterator[tuple[str, int]]:
        inputs, known = dict(enumerate(node.inputs)), self._known
        if node.domain not in ("", "ai.onnx.ml", "com.microsoft") or not inputs or not node.outputs:
            return
        fixed = _FIXED.get(f"{node.domain}.{node.op}") or _FIXED.get(node.op, {})
        yield from ((inputs.get(position, ""), rank) for position, rank in fixed.items())
        yield from ((inputs[0], rank) for rank in self._counted_axes(node))
        alike = [inputs.get(position, "") for position in _ALIKE.get(node.op, ())]
        if node.op in _KEEPS_RANK:
            alike += [*(node.inputs if node.op == "Concat" else node.inputs[:1]), node.outputs[0]]
        for rank in [known[name] for name in alike if name in known][:1]:
            yield from ((name, rank) for name in alike)
        if node.op in _BROADCASTS:
            unknown = {name for name in node.inputs if name not in known}
            others = max((known[name] for name in node.inputs if name in known), default=-1)
            if not unknown:
                yield node.outputs[0], others
            elif len(unknown) == 1 and known.get(node.outputs[0], -1) > others:
                yield unknown.pop(), known[node.outputs[0]]
        if node.op == "Einsum" and "equation" in node.attributes:
            terms = node.attributes["equation"].s.replace(b" ", b"").partition(b"->")[0].split(b",")
            yield from ((name, len(term)) for name, term in zip(node.inputs, terms) if b"." not in term)

    def _counted_axes(self, node: ModelNode) -> Iterator[int]:
        """The first input's rank, by a list that has entries for each of its axes."""
        counts = {name: len(each.ints) or len(each.floats) for name, each in node.attributes.items()}
        if counts.get("kernel_shape"):
            yield counts["kernel_shape"] + 2
        for op, name, each in (("Transpose", "perm", 1), ("Pad", "pads", 2), ("Upsample", "scales", 1)):
            if node.op == op and counts.get(name):
                yield counts[name] // each
        has_axes = "axes" in counts or (node.op == "Pad" and any(node.inputs[3:]))
        places = [(1, 1)] if node.op == "Resize" and len(node.inputs) == 2 else _PER_AXIS.get(node.op, [])
        for position, each in [] if has_axes else places:
            tensor = self._constants.get(node.inputs[position]) if position < len(node.inputs) else None
            if tensor is not None and len(tensor.dims) == 1 and 0 < tensor.dims[0] <= 64:
                yield tensor.dims[0] // each
