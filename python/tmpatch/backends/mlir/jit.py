"""Run linalg on tensors as plain loops, on the LLVM JIT that comes with torch-mlir."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir.execution_engine import ExecutionEngine

from tmpatch.backends.mlir.pipeline import (
    all_ops,
    empty_module,
    entry_function,
    public_functions,
    run_passes,
)
from tmpatch.backends.signature import Signature
from tmpatch.errors import TmpatchError
from tmpatch.targets.backend import Call, LoweringError

_BUFFERIZE = (
    "inline",
    "func.func(linalg-generalize-named-ops,linalg-fuse-elementwise-ops)",
    "convert-shape-to-std",
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat,tm-tensor-bufferize)",
    "one-shot-bufferize{copy-before-write bufferize-function-boundaries"
    " function-boundary-type-conversion=identity-layout-map}",
    "refback-mlprogram-bufferize",
    "func.func(tm-tensor-to-loops)",
)
# Ownership-based freeing puts every dealloc at the end of its block; the last pass moves them up.
_FREE_BUFFERS = ("buffer-deallocation-pipeline", "func.func(optimize-allocation-liveness)")
_TO_LLVM = (
    "func.func(refback-munge-memref-copy,convert-linalg-to-loops,refback-expand-ops-for-llvm)",
    # The CPU computes narrow floats in f32.
    "math-extend-to-supported-types{extra-types=f16 target-type=f32}",
    "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}",
    "arith-expand{include-bf16=true include-f8e8m0=true include-f4e2m1=true}",
    "convert-bufferization-to-memref",
    "func.func(refback-munge-memref-copy,convert-linalg-to-loops)",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "convert-complex-to-standard",
    "func.func(convert-math-to-llvm)",
    "convert-math-to-libm",
    "finalize-memref-to-llvm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)

# LLVM holds a bfloat16 in a float32 between blocks, and narrows it by this call, which older libgcc lacks.
# It rounds to even, and returns the bits where a float16 would be.
_NARROW_TO_BFLOAT16 = """llvm.func @__truncsfbf2(%x: f32) -> f16 {
  %sixteen = llvm.mlir.constant(16 : i32) : i32
  %bits = llvm.bitcast %x : f32 to i32
  %one = llvm.mlir.constant(1 : i32) : i32
  %under_half = llvm.mlir.constant(32767 : i32) : i32
  %kept = llvm.lshr %bits, %sixteen : i32
  %odd = llvm.and %kept, %one : i32
  %bias = llvm.add %under_half, %odd : i32
  %rounded = llvm.add %bits, %bias : i32
  %high = llvm.lshr %rounded, %sixteen : i32
  %half = llvm.trunc %high : i32 to i16
  %y = llvm.bitcast %half : i16 to f16
  llvm.return %y : f16
}"""

_ENTRY = "tmpatch_entry"
_SMALL_ELEMENTS = 1 << 16
"""Below this many elements in every tensor, optimising and freeing cost more time than they save."""


def compile_linalg(module: ir.Module, examples: Sequence[np.ndarray]) -> Call:
    """The module's public function, compiled for arrays of about the size of the `examples`."""
    function = entry_function(module)
    function.attributes["sym_name"] = ir.StringAttr.get(_ENTRY, module.context)
    return functools.partial(Program(module, large=is_large(module, examples)).call, _ENTRY)


class Program:
    """The public functions of a module, compiled. A `large` one is optimised, and frees its buffers."""

    def __init__(self, module: ir.Module, *, large: bool) -> None:
        self._signatures = {}
        for function in public_functions(module):
            self._signatures[function.attributes["sym_name"].value] = Signature(function)
            function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get(module.context)
        run_passes(module, ",".join(_BUFFERIZE))
        if large:
            module = _with_buffers_freed(module)
        _call_libm(module)
        run_passes(module, ",".join(_TO_LLVM))
        module.body.append(ir.Operation.parse(_NARROW_TO_BFLOAT16, context=module.context))
        try:
            self._engine = ExecutionEngine(
                module, opt_level=2 if large else 0, shared_libs=_runtime_libraries()
            )
            for name in self._signatures:
                self._engine.lookup(name)  # Code is generated on first use.
        except (RuntimeError, ir.MLIRError) as error:
            raise TmpatchError(f"LLVM's JIT cannot compile the module: {error}") from None

    def call(self, name: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        signature = self._signatures[name]
        return _call(self._engine, name, signature.arguments(inputs), signature.results)


def is_large(module: ir.Module, inputs: Sequence[np.ndarray]) -> bool:
    types = {result for op in all_ops(module) for result in op.results.types}
    sizes = [math.prod(max(n, 1) for n in t.shape) for t in types if isinstance(t, ir.RankedTensorType)]
    return max([0, *sizes, *map(np.size, inputs)]) >= _SMALL_ELEMENTS


def _call_libm(module: ir.Module) -> None:
    """MLIR would compute these as exp(x) - 1 and log(1 + x), which lose all digits near 0."""
    declared = set()
    for op in [op for op in all_ops(module) if op.name in ("math.expm1", "math.log1p")]:
        kind = op.results[0].type
        suffix = {"f32": "f", "f64": ""}.get(str(kind))
        if suffix is None:
            continue
        name = op.name.removeprefix("math.") + suffix
        if name not in declared:
            declared.add(name)
            text = f"func.func private @{name}({kind}) -> {kind}"
            module.body.append(ir.Operation.parse(text, context=module.context))
        callee = {"callee": ir.FlatSymbolRefAttr.get(name, module.context)}
        call = ir.Operation.create(
            "func.call", [kind], list(op.operands), callee, loc=op.location, ip=ir.InsertionPoint(op)
        )
        op.results[0].replace_all_uses_with(call.results[0])
        op.erase()


def _with_buffers_freed(module: ir.Module) -> ir.Module:
    """The pass refuses what it cannot prove safe, such as unstructured loops. Those modules leak."""
    attempt = empty_module(module.context)
    for op in module.body.operations:
        op.operation.clone(ip=ir.InsertionPoint(attempt.body))
    try:
        run_passes(attempt, ",".join(_FREE_BUFFERS))
    except LoweringError:
        return module
    return attempt


@functools.cache
def _runtime_libraries() -> list[str]:
    """Narrowing f64 to f16 calls into the compiler's runtime, which the JIT wants by its full path."""
    try:
        with open("/proc/self/maps") as maps:
            paths = {line.split(maxsplit=5)[-1].strip() for line in maps}
    except OSError:
        return []
    return sorted(path for path in paths if os.path.basename(path).startswith("libgcc_s"))


def _call(
    engine: ExecutionEngine,
    name: str,
    arguments: Sequence[np.ndarray],
    results: Sequence[tuple[np.dtype, int]],
) -> list[np.ndarray]:
    # A memref is a row of machine words: allocation, data, offset, then sizes and strides by axis.
    descriptors = [
        np.array([a.ctypes.data, a.ctypes.data, 0, *a.shape, *_dense_strides(a.shape)], np.int64)
        for a in arguments
    ]
    ends = np.cumsum([3 + 2 * rank for _, rank in results], dtype=int)
    returned = np.zeros(ends[-1] if results else 0, np.int64)
    words = [returned, *descriptors] if results else descriptors
    engine.invoke(name, *(ctypes.pointer(ctypes.c_void_p(row.ctypes.data)) for row in words))
    rows = np.split(returned, ends[:-1])
    return [_read_memref(row.tolist(), dtype, rank) for row, (dtype, rank) in zip(rows, results)]


def _dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _read_memref(words: list[int], dtype: np.dtype, rank: int) -> np.ndarray:
    data, offset, shape, strides = words[1], words[2], words[3 : 3 + rank], words[3 + rank :]
    if min(shape, default=0) < 0:
        raise TmpatchError(f"the compiled function returned the shape {shape}")
    if 0 in shape:
        return np.empty(shape, dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(data + offset * dtype.itemsize)
    view = np.ndarray(shape, dtype, memoryview(memory), strides=[s * dtype.itemsize for s in strides])
    # Only the lowest bit of a stored i1 is defined.
    return np.array(view.view(np.uint8) & 1, np.bool_) if dtype == np.bool_ else view.copy()
