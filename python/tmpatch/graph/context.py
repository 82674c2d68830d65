"""MLIR contexts that hold the dialects which the importer and the rules emit."""

from __future__ import annotations

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tmpatch.private_apis import register_torch_dialect, stablehlo_bindings

_UPSTREAM_DIALECTS = ("func", "arith", "math", "complex", "scf", "cf", "tensor", "linalg")


def new_context() -> ir.Context:
    """Every other upstream dialect is registered, and loads when the parser or a pass first meets it."""
    context = ir.Context(load_on_create_dialects=[])
    load_dialects(context)
    return context


def load_dialects(context: ir.Context) -> None:
    """Prepare a context that someone else made. Cheap when there is nothing left to do."""
    for dialect in _UPSTREAM_DIALECTS:
        context.get_dialect_descriptor(dialect)
    if not context.is_registered_operation("torch.operator"):
        register_torch_dialect(context)
    if not context.is_registered_operation("stablehlo.while"):
        stablehlo_bindings().register_dialect(context)
    if not context.is_registered_operation("torch_c.to_builtin_tensor"):
        # The bindings cannot load torch_c, but a pass that depends on it does.
        empty = ir.Module.create(ir.Location.unknown(context))
        PassManager.parse("builtin.module(torch-func-backend-type-conversion)", context).run(empty.operation)
