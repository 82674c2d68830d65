"""The back end itself."""

from __future__ import annotations

import importlib.util
import json
import re
from dataclasses import dataclass
from typing import Any

from torch_mlir import ir

from tmpatch.backends.mlir.dialect import CustomCall, DialectBackend, replace_constants
from tmpatch.backends.mlir.pipeline import all_ops, run_passes, to_bytecode
from tmpatch.backends.stablehlo.linalg import make_loops_structured
from tmpatch.backends.stablehlo.sizes import compute_sizes_in_stablehlo
from tmpatch.errors import TmpatchError
from tmpatch.private_apis import stablehlo_bindings
from tmpatch.targets.backend import Call

_TYPED_FFI = "4 : i32"


@dataclass(frozen=True, kw_only=True)
class StablehloBackend(DialectBackend):
    name: str = "stablehlo"

    consumer = "xla"
    how_to_install = "JAX is not installed; install tmpatch with its `xla` extra"
    has_unsigned = True
    refinement = "stablehlo-refine-shapes"

    def load_dialect(self, context: ir.Context) -> None:
        stablehlo_bindings().register_dialect(context)

    def finish(self, module: ir.Module) -> None:
        compute_sizes_in_stablehlo(module)
        replace_constants(module, "stablehlo.constant", "value")
        run_passes(module, "cse")
        for op in all_ops(module):
            for name in [name for name in op.attributes if name.startswith("torch.")]:
                del op.attributes[name]

    def custom_call(self, call: CustomCall) -> tuple[str, dict[str, ir.Attribute]]:
        return "stablehlo.custom_call", {
            "call_target_name": ir.StringAttr.get(f"{call.domain}.{call.op}"),
            "api_version": ir.Attribute.parse(_TYPED_FFI),
            "backend_config": ir.DictAttr.get({key: _ffi_attribute(x) for key, x in call.attributes.items()}),
        }

    def portable(self, module: ir.Module, version: str) -> bytes:
        stablehlo = stablehlo_bindings()
        oldest, newest = stablehlo.get_minimum_version(), stablehlo.get_current_version()
        version = version or stablehlo.get_version_from_compatibility_requirement(
            stablehlo.StablehloCompatibilityRequirement.WEEK_12
        )
        is_version = re.fullmatch(r"\d{1,4}\.\d{1,4}\.\d{1,4}", version, re.ASCII)
        if not is_version or not _numbers(oldest) <= _numbers(version) <= _numbers(newest):
            raise TmpatchError(f"StableHLO's versions go from {oldest} to {newest}, and {version!r} is none")
        try:
            return bytes(stablehlo.serialize_portable_artifact_str(to_bytecode(module), version))
        except ValueError:
            raise TmpatchError(f"the model needs an op or a type that StableHLO {version} lacks") from None

    def has_consumer(self) -> bool:
        return importlib.util.find_spec("jax") is not None

    def load_on_consumer(self, module: ir.Module) -> Call:
        from tmpatch.backends.stablehlo import xla

        return xla.load(module, self.portable)

    def warm_up(self) -> None:
        if self.runner == self.consumer and self.has_consumer():
            importlib.import_module("tmpatch.backends.stablehlo.xla")

    def needs_static_shapes(self) -> bool:
        """MLIR has no way to linalg for sizes that StableHLO computes. For XLA, JAX's own passes refine them."""
        return self.runner != self.consumer

    def _back_to_linalg(self, module: ir.Module) -> None:
        make_loops_structured(module)
        super()._back_to_linalg(module)


def _numbers(version: str) -> list[int]:
    return list(map(int, version.split(".")))


def _ffi_attribute(value: Any) -> ir.Attribute:
    """XLA's handlers take numbers, flat arrays of them, and strings. Anything else comes as JSON."""
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get_f32(value)
    if isinstance(value, list) and all(isinstance(x, int) for x in value):
        return ir.DenseI64ArrayAttr.get(value)
    if isinstance(value, list) and all(isinstance(x, float) for x in value):
        return ir.DenseF32ArrayAttr.get(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return ir.StringAttr.get(text.encode(errors="surrogateescape"))
