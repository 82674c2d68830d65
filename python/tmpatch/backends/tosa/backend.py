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
from tmpatch.backends.tosa.ranks import MOST_AXES, limit_ranks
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
        """Stock validates only ops, and not what the function takes and gives."""
        body = entry_function(module).regions[0].blocks[0]
        boundary = {"input": body.arguments, "output": list(body.operations)[-1].operands}
        misfits = [
            Complaint(f"{role} {place} {why}", places(x.location))
            for role, values in boundary.items()
            for place, x in enumerate(values)
            if self.validation and (why := _misfit(x.type, role))
        ]
        # An identity only hands an input on, and has no node to name.
        found = [
            each for each in super().violations(module) if not (misfits and "tosa.identity" in each.message)
        ]
        return found or misfits

    def needs_static_shapes(self) -> bool:
        return self.runner == self.consumer

    def has_consumer(self) -> bool:
        return reference_model.is_installed()

    def load_on_consumer(self, module: ir.Module) -> Call:
        return reference_model.load(module)


def _misfit(type: ir.RankedTensorType, role: str) -> str:
    if isinstance(type.element_type, ir.F64Type):
        return "is float64, which TOSA lacks"
    if 0 in type.shape and role == "output":
        return "is empty, and TOSA has no empty tensors"
    if type.rank > MOST_AXES:
        return f"has {type.rank} axes, and Arm's tools take at most {MOST_AXES}"
    return ""


def _give_each_result_an_op(op: ir.Operation) -> None:
    """A tensor in Arm's file format has one name, so it cannot be two outputs, or an input and an output."""
    taken = set(op.block.arguments)
    for place, x in enumerate(op.operands):
        if x in taken:
            x = insert(op, "tosa.identity", [x], x.type)
        op.operands[place] = x
        taken.add(x)
