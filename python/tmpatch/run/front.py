"""The two ways from an ONNX model to MLIR: tmpatch's and stock's."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from tmpatch.pipeline import stock_context, stock_import
from tmpatch.report import Report

if TYPE_CHECKING:
    import onnx

    from tmpatch.rewrite.registry import Rule


@dataclass(frozen=True)
class Front:
    """tmpatch with the user's extra `rules`, or stock's importer alone."""

    stock: bool = False
    rules: Sequence[Rule] = ()
    dims: Mapping[str, int] | None = None
    input_shapes: Mapping[str, Any] | None = None

    def __call__(
        self, model: onnx.ModelProto | bytes, context: ir.Context | None = None
    ) -> tuple[ir.Module, Report]:
        """Blockers are in the report, not raised. Bytecode has been through a front already."""
        if isinstance(model, bytes):
            return ir.Module.parse(model, context or stock_context(casts=True)), Report()
        if self.stock:
            if self.dims or self.input_shapes:
                from tmpatch.importer import load_model

                model = load_model(model, dims=self.dims, input_shapes=self.input_shapes)
            return stock_import(model, context), Report()
        from tmpatch.api import import_and_rewrite

        return import_and_rewrite(
            model, dims=self.dims, input_shapes=self.input_shapes, rules=self.rules, context=context
        )

    def new_context(self) -> ir.Context:
        if self.stock:
            return stock_context(casts=True)
        from tmpatch.ir.context import new_context

        context = new_context()
        context.enable_multithreading(False)
        return context

    def warm_up(self) -> None:
        """Load before a fork what every child would otherwise load again."""
        import onnx.defs

        onnx.defs.has("Add")
        for dialect in ("builtin", "func", "torch"):
            importlib.import_module(f"torch_mlir.dialects.{dialect}")
        if self.stock:
            importlib.import_module("torch_mlir.extras.onnx_importer")
        else:
            from tmpatch.rewrite.registry import all_rules

            importlib.import_module("tmpatch.importer.emit")
            all_rules()


TMPATCH = Front()
STOCK = Front(stock=True)
