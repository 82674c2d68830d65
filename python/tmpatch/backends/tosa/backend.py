"""The back end itself."""

from __future__ import annotations

import json
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch.backends.mlir.dialect import CustomCall, DialectBackend, are_static, replace_constants
from tmpatch.backends.mlir.editing import insert
from tmpatch.backends.mlir.pipeline import entry_function, find_ops, run_passes
from tmpatch.backends.tosa import reference_model
from tmpatch.backends.tosa.integers import make_integers_safe
from tmpatch.backends.tosa.ranks import limit_ranks
from tmpatch.locations import places
from tmpatch.targets.backend import Call, Complaint


@dataclass(frozen=True, kw_only=True)
class TosaBackend(DialectBackend):
    name: str = "tosa"

    consumer = "arm"
    how_to_install = "Arm's tools are not on the PATH; install tmpatch with its `arm` extra"
    has_unsigned = False
    refinement = "func.func(tosa-infer-shapes{convert-function-boundaries=true},canonicalize)"
    # The dialect's own syntax changes between LLVM's releases.
    prints_generic_form = True

    def load_dialect(self, context: ir.Context) -> None:
        context.get_dialect_descriptor("tosa")

    def finish(self, module: ir.Module) -> None:
        replace_constants(module, "tosa.const", "values")
        signature = entry_function(module).attributes["function_type"].value
        if are_static(signature.inputs) and not are_static(signature.results):
            run_passes(module, self.refinement)
        make_integers_safe(module)
        limit_ranks(module)
        run_passes(module, "cse")
        for op in find_ops(module, "func.return"):
            _give_each_result_an_op(op)

    def custom_call(self, call: CustomCall) -> tuple[str, dict[str, ir.Attribute]]:
        texts = {
            "domain_name": call.domain,
            "operator_name": call.op,
            "implementation_attrs": json.dumps(call.attributes, sort_keys=True, default=str),
        }
        return "tosa.custom", {key: ir.StringAttr.get(text) for key, text in texts.items()}

    def violations(self, module: ir.Module) -> list[Complaint]:
        """Stock validates only ops, so not an input that none reads."""
        arguments = entry_function(module).regions[0].blocks[0].arguments
        doubles = [x for x in arguments if self.validation and str(x.type).endswith("f64>")]
        return super().violations(module) or [
            Complaint("TOSA has no float64, which this input is", places(x.location)) for x in doubles
        ]

    def needs_static_shapes(self) -> bool:
        return self.runner == self.consumer

    def has_consumer(self) -> bool:
        return reference_model.is_installed()

    def load_on_consumer(self, module: ir.Module) -> Call:
        return reference_model.load(module)


def _give_each_result_an_op(op: ir.Operation) -> None:
    """A tensor in Arm's file format has one name, so it cannot be two outputs, or an input and an output."""
    taken = set(op.block.arguments)
    for place, x in enumerate(op.operands):
        if x in taken:
            x = insert(op, "tosa.identity", [x], x.type)
        op.operands[place] = x
        taken.add(x)
