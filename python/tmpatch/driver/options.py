"""The two ways from an ONNX model to MLIR: tmpatch's and stock's."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import stock_context, stock_import
from tmpatch.driver.choices import Names, as_tuple, matches_any, split_choices
from tmpatch.errors import TmpatchError
from tmpatch.importer import Source, import_graph
from tmpatch.importer.walk import all_nodes
from tmpatch.report import Report
from tmpatch.rewrite.registry import all_rules, find_target

if TYPE_CHECKING:
    import onnx

    from tmpatch.files import StrPath
    from tmpatch.importer import Constants
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target


@dataclass(frozen=True)
class Front:
    """tmpatch with the user's extra `rules`, or stock's importer alone."""

    stock: bool = False
    rules: Sequence[Plugin] = ()
    dims: Mapping[str, int] | None = None
    input_shapes: Mapping[str, Any] | None = None
    target: str | Target | None = None
    """Whom the rules serve. Its route is also that of a case which names none."""
    keep: Names = ()
    expand: Names = ()
    short_pipeline: bool = False
    """Whether a case that names no Goal tries the short pipeline first."""
    constants: Constants | None = None
    independent_dims: bool = False
    guards: bool = True
    data_dir: StrPath | None = None
    strict: bool = False
    """Whether warnings are blockers."""

    def __post_init__(self) -> None:
        for name in ("keep", "expand"):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))
        if self.stock and (self.keep or self.expand):
            raise TmpatchError("--keep and --expand need tmpatch's rules, so they cannot go with --stock")

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `import_graph` and `load_model` that the user has set."""
        names = ("dims", "input_shapes", "constants", "data_dir")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def __call__(
        self, model: onnx.ModelProto | bytes, context: ir.Context | None = None
    ) -> tuple[ir.Module, Report]:
        """Blockers are in the report, not raised. Bytecode has been through a front already."""
        if isinstance(model, bytes):
            context = context or stock_context(casts=True)
            context.allow_unregistered_dialects |= b"global.load" in model  # IREE's external weights.
            return ir.Module.parse(model, context), Report()
        if self.stock:
            if self.reading:
                from tmpatch.importer import load_model

                model = load_model(model, **self.reading)
            return stock_import(model, context), Report()
        return self.import_and_rewrite(model, context)

    def import_and_rewrite(self, source: Source, context: ir.Context | None) -> tuple[ir.Module, Report]:
        from tmpatch.driver.api import import_and_rewrite

        options = self.rewrite_options(lambda: import_graph(source, **self.reading))
        module, report = import_and_rewrite(source, context=context, **self.reading, **options)
        if self.strict:
            report.refuse_warnings()
        return module, report

    def rewrite_options(self, module: Callable[[], ir.Module]) -> dict[str, Any]:
        """The keywords of `apply`. `module` gives the nodes that are to be rewritten."""
        keep, expand = split_choices(self.keep, module), split_choices(self.expand, module)
        return {
            "rules": self.rules,
            "target": self.target,
            "keep": keep,
            "expand": expand,
            "independent_dims": self.independent_dims,
            "guards": self.guards,
        }

    def for_part(self, part: onnx.ModelProto, whole: onnx.ModelProto) -> Front:
        """For some of a model's nodes: without the choices that only the others match."""
        nodes = [(node.name, node.domain, node.op_type) for node in all_nodes(part.graph.node)]
        options = self.rewrite_options(lambda: import_graph(whole))
        keep, expand = ([c for c in options[name] if matches_any(c, nodes)] for name in ("keep", "expand"))
        return replace(self, keep=keep, expand=expand)

    def new_context(self) -> ir.Context:
        if self.stock:
            return stock_context(casts=True)
        from tmpatch.graph.context import new_context

        context = new_context()
        context.enable_multithreading(False)
        return context

    def warm_up(self) -> None:
        """Load before a fork what every child would otherwise load again."""
        import onnx.defs

        onnx.defs.has("Add")
        find_target(self.target, self.rules)
        for dialect in ("builtin", "func", "torch"):
            importlib.import_module(f"torch_mlir.dialects.{dialect}")
        if self.stock:
            importlib.import_module("torch_mlir.extras.onnx_importer")
        else:
            importlib.import_module("tmpatch.importer.emit")
            all_rules()


TMPATCH = Front()
STOCK = Front(stock=True)
