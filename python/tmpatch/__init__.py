"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir, and give the right numbers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tmpatch import ops
    from tmpatch.api import apply, import_onnx, make_pass
    from tmpatch.builder.tensor import Composite, Tensor
    from tmpatch.diagnose.audit import RuleInfo, audit, list_rules
    from tmpatch.diagnose.check import check
    from tmpatch.diagnose.divergence import Divergence
    from tmpatch.diagnose.findings import Assumed, CheckResult, Finding, OpUse
    from tmpatch.diagnose.lower import lower
    from tmpatch.diagnose.reduce import ReduceResult, reduce
    from tmpatch.diagnose.sweep.runner import SweepCase, SweepResult, SweepTally, sweep
    from tmpatch.diagnose.verify import VerifiedRun, VerifyResult, verify
    from tmpatch.errors import (
        CompileError,
        InvalidInput,
        InvalidModel,
        ModelWarning,
        NotApplicable,
        RewriteError,
        RunError,
        TmpatchError,
        Unsupported,
    )
    from tmpatch.ir.declared import Declared
    from tmpatch.ir.dim import Dim, Size
    from tmpatch.ir.dtype import DType
    from tmpatch.pipeline import short_pipeline
    from tmpatch.report import Report
    from tmpatch.rewrite.graph import Graph
    from tmpatch.rewrite.rule import Rule, RuleSet, leave_to_stock, rule
    from tmpatch.rewrite.target import Target
    from tmpatch.run.compare import Comparison
    from tmpatch.ship.build import CompileResult, compile
    from tmpatch.ship.session import Session
    from tmpatch.ship.timing import BenchResult, bench

# Each is loaded on first use, so that the commands can catch Ctrl-C before MLIR and NumPy load.
_NAMES_BY_MODULE = {
    "api": ["apply", "import_onnx", "make_pass"],
    "diagnose.audit": ["RuleInfo", "audit", "list_rules"],
    "diagnose.check": ["check"],
    "diagnose.findings": ["Assumed", "CheckResult", "Finding", "OpUse"],
    "diagnose.lower": ["lower"],
    "diagnose.reduce": ["ReduceResult", "reduce"],
    "diagnose.sweep.runner": ["SweepCase", "SweepResult", "SweepTally", "sweep"],
    "diagnose.divergence": ["Divergence"],
    "diagnose.verify": ["VerifiedRun", "VerifyResult", "verify"],
    "errors": [
        "CompileError",
        "InvalidInput",
        "InvalidModel",
        "ModelWarning",
        "NotApplicable",
        "RewriteError",
        "RunError",
        "TmpatchError",
        "Unsupported",
    ],
    "ir.declared": ["Declared"],
    "ir.dim": ["Dim", "Size"],
    "ir.dtype": ["DType"],
    "builder.tensor": ["Composite", "Tensor"],
    "pipeline": ["short_pipeline"],
    "report": ["Report"],
    "rewrite.graph": ["Graph"],
    "rewrite.rule": ["Rule", "RuleSet", "leave_to_stock", "rule"],
    "rewrite.target": ["Target"],
    "run.compare": ["Comparison"],
    "ship.build": ["CompileResult", "compile"],
    "ship.session": ["Session"],
    "ship.timing": ["BenchResult", "bench"],
}


def __getattr__(name: str) -> Any:
    if name in ("ops", "backend"):
        return importlib.import_module(f"tmpatch.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"tmpatch.{module}"), name)
            return value
    raise AttributeError(f"module 'tmpatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "Assumed",
    "BenchResult",
    "CheckResult",
    "Comparison",
    "CompileError",
    "CompileResult",
    "Composite",
    "DType",
    "Declared",
    "Dim",
    "Divergence",
    "Finding",
    "Graph",
    "InvalidInput",
    "InvalidModel",
    "ModelWarning",
    "NotApplicable",
    "OpUse",
    "ReduceResult",
    "Report",
    "RewriteError",
    "Rule",
    "RuleInfo",
    "RuleSet",
    "RunError",
    "Session",
    "Size",
    "SweepCase",
    "SweepResult",
    "SweepTally",
    "Target",
    "Tensor",
    "TmpatchError",
    "Unsupported",
    "VerifiedRun",
    "VerifyResult",
    "apply",
    "audit",
    "bench",
    "check",
    "compile",
    "import_onnx",
    "leave_to_stock",
    "list_rules",
    "lower",
    "make_pass",
    "ops",
    "reduce",
    "rule",
    "short_pipeline",
    "sweep",
    "verify",
]
