"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir, and give the right numbers."""

from tmpatch import ops
from tmpatch.api import apply, import_onnx, make_pass
from tmpatch.errors import InvalidModel, NotApplicable, RewriteError, TmpatchError, Unsupported
from tmpatch.ir.declared import Declared
from tmpatch.ir.dim import Dim, Size
from tmpatch.ir.dtype import DType
from tmpatch.ir.tensor import Composite, Tensor
from tmpatch.report import Report
from tmpatch.rewrite.graph import Graph
from tmpatch.rewrite.rule import Rule, RuleSet, leave_to_stock, rule

__all__ = [
    "Composite",
    "DType",
    "Declared",
    "Dim",
    "Graph",
    "InvalidModel",
    "NotApplicable",
    "Report",
    "RewriteError",
    "Rule",
    "RuleSet",
    "Size",
    "Tensor",
    "TmpatchError",
    "Unsupported",
    "apply",
    "import_onnx",
    "leave_to_stock",
    "make_pass",
    "ops",
    "rule",
]
