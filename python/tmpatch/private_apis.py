"""Every use of another project's private names, so that a new release of one breaks this file alone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import argparse

    from torch_mlir import ir


def register_torch_dialect(context: ir.Context) -> None:
    """The public way, `torch_mlir.dialects.torch`, first loads a class for every op."""
    from torch_mlir._mlir_libs import _torchMlir

    _torchMlir.register_dialect(context)


def stablehlo_bindings() -> Any:
    """torch-mlir's wheel has them, but no public module for them."""
    from torch_mlir._mlir_libs import _stablehlo

    return _stablehlo


def skip_python_op_classes() -> None:
    """For a process of our own: loading the class of every torch op takes longer than a small rewrite."""
    from torch_mlir._mlir_libs import _mlir

    _mlir.globals.dialect_search_modules = []


def torch_mlir_opt_path() -> Path:
    from torch_mlir import _mlir_libs

    return Path(_mlir_libs.get_lib_dirs()[0], "torch-mlir-opt")


def new_iree_driver(name: str) -> Any:
    """The public way gives one driver to the whole process, with the threads that it first had."""
    from iree.runtime import _binding

    return _binding.create_hal_driver(name)


def iree_runtime_tool(name: str) -> Path:
    from iree import _runtime_libs

    return Path(_runtime_libs.__path__[0], name)


def onnxruntime_session() -> Any:
    """The real `InferenceSession`, also after `replace_onnxruntime`."""
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    return InferenceSession


def onnx_opset_ranges() -> dict[str, tuple[int, int]]:
    """The oldest and the newest opset of each domain that onnx knows."""
    import onnx

    return onnx.defs.C.schema_version_map()


def option_strings(parser: argparse.ArgumentParser) -> list[str]:
    return list(parser._option_string_actions)


def jax_context() -> Any:
    """An MLIR context of jaxlib's, with the dialects that XLA reads."""
    from jax._src.interpreters.mlir import make_ir_context

    return make_ir_context()
