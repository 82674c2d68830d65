"""A model as stock's importer should see it, and what that importer forgets."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import onnx
from torch_mlir import ir

from tmpatch import importer
from tmpatch.backends.mlir.pipeline import find_ops, stock_context, stock_import
from tmpatch.driver.nodes import list_nodes
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import Imported, import_and_rewrite, read_mlir
from tmpatch.errors import TmpatchError, describe_exception
from tmpatch.importer import Source
from tmpatch.importer.formats import read_file, without_bom
from tmpatch.importer.walk import all_nodes
from tmpatch.report import NodeInfo


@dataclasses.dataclass
class StockImported(Imported):
    """A source that no rule has touched."""

    proto: onnx.ModelProto | None = None
    """What stock's importer made the module from."""
    error: str = ""
    """Why it could not. The module is then our own import, which still shows what would block the model next."""


def import_with_stock(source: Source, options: Options) -> StockImported:
    context = stock_context(casts=True)
    if importer.is_mlir(source):
        module = read_mlir(source, options, context)
        return StockImported(module, list_nodes(module))
    ours = importer.import_graph(source, context=context, **options.reading)
    proto = model_for_stock(source, options)
    try:
        module = stock_import(proto)
    except Exception as error:  # Stock's importer raises many kinds.
        return StockImported(
            typed_for_stock(proto) or ours, list_nodes(ours), error=describe_exception(error)
        )
    return StockImported(module, with_domains(list_nodes(module), proto), proto=proto)


def model_for_stock(source: Source, options: Options) -> onnx.ModelProto:
    """The model as it was saved, since cleaning it up would flatter stock. Only node names are added."""
    if options.reading:
        return importer.load_model(source, **options.reading)
    if isinstance(source, onnx.ModelProto):
        model = onnx.load_model_from_string(source.SerializeToString())
    else:
        content = source if isinstance(source, bytes) else bytes(read_file(source))
        is_text = importer.sniff(content) == "onnxtxt"
        model = (
            onnx.parser.parse_model(without_bom(content).decode())
            if is_text
            else onnx.load_model_from_string(content)
        )
        if any(tensor.external_data for tensor in model.graph.initializer):
            return importer.load_model(source)
    taken = set()
    for node in all_nodes(model.graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}_{next(filter(None, node.output), '')}"
        taken.add(node.name)
    return model


def typed_for_stock(model: onnx.ModelProto) -> ir.Module | None:
    """What stock's importer would write if it knew every type: no rewrites, and no domains."""
    context = stock_context(casts=True)
    try:
        # ONNX's inference covers the ops that have no rule to trace.
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
        module, _ = import_and_rewrite(inferred, Options(), context, passes=())
    except (TmpatchError, onnx.shape_inference.InferenceError):
        return None
    for op in find_ops(module, "torch.operator"):
        name = op.attributes["name"].value.rpartition(".")[2]
        op.attributes["name"] = ir.StringAttr.get(f"onnx.{name}", context)
    return module


def lost_ranks(model: onnx.ModelProto) -> list[str]:
    """The standard nodes whose inputs have ranks, by ONNX's own inference, and whose results do not."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    unranked = {name for node in graph.node for name in node.output if name}
    for value in [*graph.value_info, *graph.output]:
        if value.type.tensor_type.HasField("shape") or value.type.WhichOneof("value") not in (
            None,
            "tensor_type",
        ):
            unranked.discard(value.name)
    return [
        node.name
        for node in graph.node
        if node.domain in ("", "ai.onnx")
        and unranked.isdisjoint(node.input)
        and not unranked.isdisjoint(node.output)
    ]


def with_domains(nodes: Sequence[NodeInfo], model: onnx.ModelProto) -> list[NodeInfo]:
    """Stock's importer drops them."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    domains = {
        node.name: node.domain for node in all_nodes(model.graph.node) if node.domain not in ("", "ai.onnx")
    }
    return [
        dataclasses.replace(node, domain=domain, opset=opsets.get(domain, 1))
        if (domain := domains.get(node.name))
        else node
        for node in nodes
    ]
