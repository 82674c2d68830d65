"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir, and give the right numbers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tmpatch import ops
    from tmpatch.backends.iree.session import Session
    from tmpatch.backends.mlir.pipeline import short_pipeline
    from tmpatch.diagnose.audit import RuleInfo, audit, list_rules
    from tmpatch.diagnose.bench import BenchResult, bench
    from tmpatch.diagnose.check import check
    from tmpatch.diagnose.divergence import Divergence
    from tmpatch.diagnose.findings import Assumed, CheckResult, Finding, OpUse
    from tmpatch.diagnose.reduce import ReduceResult, reduce
    from tmpatch.diagnose.verify import VerifiedRun, VerifyResult, verify
    from tmpatch.driver.api import apply, import_onnx, make_pass
    from tmpatch.driver.compile import CompileResult, compile
    from tmpatch.driver.lower import lower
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
    from tmpatch.graph.builder.tensor import Composite, Tensor
    from tmpatch.graph.declared import Declared
    from tmpatch.graph.dim import Dim, Size
    from tmpatch.graph.dtype import DType
    from tmpatch.report import Report
    from tmpatch.rewrite.rule import Rule, RuleSet, leave_to_stock, rule
    from tmpatch.rewrite.subgraph import Graph
    from tmpatch.targets.target import Target
    from tmpatch.testing.compare import Comparison
    from tmpatch.testing.sweep.runner import SweepCase, SweepResult, SweepTally, sweep

# Each is loaded on first use, so that the commands can catch Ctrl-C before MLIR and NumPy load.
_NAMES_BY_MODULE = {
    "driver.api": ["apply", "import_onnx", "make_pass"],
    "diagnose.audit": ["RuleInfo", "audit", "list_rules"],
    "diagnose.check": ["check"],
    "diagnose.findings": ["Assumed", "CheckResult", "Finding", "OpUse"],
    "driver.lower": ["lower"],
    "diagnose.reduce": ["ReduceResult", "reduce"],
    "testing.sweep.runner": ["SweepCase", "SweepResult", "SweepTally", "sweep"],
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
    "graph.declared": ["Declared"],
    "graph.dim": ["Dim", "Size"],
    "graph.dtype": ["DType"],
    "graph.builder.tensor": ["Composite", "Tensor"],
    "backends.mlir.pipeline": ["short_pipeline"],
    "report": ["Report"],
    "rewrite.subgraph": ["Graph"],
    "rewrite.rule": ["Rule", "RuleSet", "leave_to_stock", "rule"],
    "targets.target": ["Target"],
    "testing.compare": ["Comparison"],
    "driver.compile": ["CompileResult", "compile"],
    "backends.iree.session": ["Session"],
    "diagnose.bench": ["BenchResult", "bench"],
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
