"""Compile with IREE and run on the CPU."""

from __future__ import annotations

import importlib.util
import re
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.errors import TmpatchError
from tmpatch.forking import die_with_parent
from tmpatch.pipeline import Complaint, LoweringError, entry_function, one_line, places, to_bytecode
from tmpatch.run.signature import Signature

_ENTRY = "main"
_ERROR = re.compile(r"error: (?:(?P<location>loc\(.*?\)): )?(?P<message>.*)")
CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # Without this, convolutions are about five times as slow.
    "--iree-global-opt-use-im2col-for-convs=true",
)


def has_iree() -> bool:
    return all(map(importlib.util.find_spec, ("iree", "iree.compiler", "iree.runtime")))


def require_iree() -> None:
    if not has_iree():
        raise TmpatchError("IREE is not installed; install tmpatch with its `iree` extra")


def compile_iree(module: ir.Module, flags: Sequence[str] = ()) -> bytes:
    """An IREE program for this CPU, from IR at any level that `iree-compile` reads."""
    require_iree()
    from iree.compiler.tools.binaries import find_tool

    done = subprocess.run(
        [find_tool("iree-compile"), "-", *CPU_FLAGS, *flags],
        input=to_bytecode(module),
        capture_output=True,
        preexec_fn=die_with_parent,
    )
    if done.returncode:
        raise LoweringError(_complaints(done.stderr.decode(errors="replace"), done.returncode))
    return done.stdout


def _complaints(log: str, code: int) -> list[Complaint]:
    found = [
        Complaint(f"iree-compile: {one_line(error['message'])}", places(error["location"] or ""))
        for error in _ERROR.finditer(log)
    ]
    ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
    return found or [Complaint(f"iree-compile: {ending}")]


class IreeProgram:
    """The public function of a module, compiled once to be called at any input shapes.

    IREE lowers ONNX and aten ops with a torch-mlir of its own, which differs from the installed one.
    """

    def __init__(self, module: ir.Module) -> None:
        require_iree()
        import iree.runtime as runtime

        function = entry_function(module)
        self._signature = Signature(function)
        function.attributes["sym_name"] = ir.StringAttr.get(_ENTRY, module.context)
        program = compile_iree(module)

        self._config = runtime.Config("local-task")
        self._context = runtime.SystemContext(config=self._config)
        self._loaded = runtime.VmModule.copy_buffer(self._context.instance, program)
        self._context.add_vm_module(self._loaded)

    def call(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        import iree.runtime as runtime

        arguments, results = self._signature.arguments(inputs), self._signature.results
        given, returned = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(len(results))
        for array in arguments:
            given.push_ref(_to_device(self._config.device, array))
        try:
            self._context.vm_context.invoke(self._loaded.lookup_function(_ENTRY), given, returned)
        except (RuntimeError, ValueError, IndexError) as error:
            raise TmpatchError(f"IREE failed at run time: {one_line(str(error))}") from None
        views = [returned.get_as_object(index, runtime.HalBufferView) for index in range(len(results))]
        return [_to_host(view, dtype) for view, (dtype, _) in zip(views, results)]


def _to_device(device: Any, array: np.ndarray) -> Any:
    """By raw bits, since IREE's own NumPy bridge knows no bfloat16."""
    import iree.runtime as runtime

    kind = {"b": "BOOL", "i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX"}.get(array.dtype.kind)
    name = "BFLOAT_16" if array.dtype.name == "bfloat16" else f"{kind}_{8 * array.itemsize}"
    if not hasattr(runtime.HalElementType, name):
        raise TmpatchError(f"cannot pass {array.dtype} to IREE")
    return device.allocator.allocate_buffer_copy(
        memory_type=runtime.MemoryType.DEVICE_LOCAL,
        allowed_usage=runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
        device=device,
        buffer=array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}"),
        element_type=getattr(runtime.HalElementType, name),
    )


def _to_host(view: Any, dtype: np.dtype) -> np.ndarray:
    shape = list(view.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    raw = view.map().asarray([int(np.prod(shape)) * dtype.itemsize], np.dtype(np.uint8))
    return np.array(raw & 1 if dtype == np.bool_ else raw).view(dtype).reshape(shape)
