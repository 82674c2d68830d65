"""Runs StableHLO by XLA on the CPU, by way of a portable artifact. It is compiled for each set of shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib.mlir import passmanager
from jaxlib.mlir.dialects import stablehlo
from torch_mlir import ir

from tmpatch.backends.mlir.editing import element_dtype
from tmpatch.backends.mlir.pipeline import entry_function, one_line
from tmpatch.errors import TmpatchError
from tmpatch.private_apis import jax_context
from tmpatch.targets.backend import Call


def load(module: ir.Module, portable: Callable[[ir.Module, str], bytes]) -> Call:
    function = entry_function(module)
    function.attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    artifact, declared = portable(module, ""), function.attributes["function_type"].value.inputs
    jax.config.update("jax_enable_x64", True)
    stablehlo.register_stablehlo_passes()
    cpu = jax.extend.backend.get_backend("cpu")
    device = cpu.local_devices()[0]

    @functools.cache
    def compiled(types: str) -> Any:
        with jax_context() as context:
            refined = stablehlo.deserialize_portable_artifact(context, artifact)
            if types != ",".join(map(str, declared)):
                passes = (
                    f"builtin.module(stablehlo-refine-arguments{{types='{types}'}},"
                    "stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism))"
                )
                passmanager.PassManager.parse(passes).run(refined.operation)
            return cpu.compile_and_load(str(refined), [device], jax.extend.backend.get_compile_options(1, 1))

    def call(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrays = [
            np.asarray(x).view(element_dtype(type).numpy) for x, type in zip(inputs, declared, strict=True)
        ]
        types = [
            f"tensor<{'x'.join(map(str, [*x.shape, t.element_type]))}>" for x, t in zip(arrays, declared)
        ]
        try:
            results = compiled(",".join(types)).execute([jax.device_put(x, device) for x in arrays])
        except Exception as error:
            raise TmpatchError(f"XLA failed: {one_line(str(error))}") from None
        return list(map(np.asarray, results))

    return call
