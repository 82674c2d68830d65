"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir, and give the right numbers."""

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from tmpatch.diagnose.audit import audit, list_rules
    from tmpatch.diagnose.check import check
    from tmpatch.diagnose.lower import lower
    from tmpatch.diagnose.reduce import reduce
    from tmpatch.diagnose.sweep.runner import sweep
    from tmpatch.diagnose.verify import verify

# Loaded on first use, since importing a model needs none of them.
_TOOLS = {
    **{name: name for name in ("audit", "check", "lower", "reduce", "verify")},
    "list_rules": "audit",
    "sweep": "sweep.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _TOOLS:
        raise AttributeError(f"module 'tmpatch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tmpatch.diagnose.{_TOOLS[name]}"), name)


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
    "audit",
    "check",
    "import_onnx",
    "leave_to_stock",
    "list_rules",
    "lower",
    "make_pass",
    "ops",
    "reduce",
    "rule",
    "sweep",
    "verify",
]
