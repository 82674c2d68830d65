"""TOSA has no float64, so a node that the model gives none is computed without it.

Tables that the rule works out from constants, such as a Fourier transform's, are still rounded only at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch import Composite, Graph, Tensor, ops
from tmpatch.graph import trace
from tmpatch.graph.builder import aten, casting
from tmpatch.graph.node import Node
from tmpatch.rewrite.dispatch import apply_rule
from tmpatch_passes.targets.dataflow.declared import with_declared_shape
from tmpatch_passes.targets.tosa.passes.division import dividing_as_needed
from tmpatch_passes.targets.tosa.target import tosa

_DOUBLE, _SINGLE = ",f64>", ",f32>"


@tosa.spells(apply_rule)
def in_single_precision(node: Node, rule: Callable[[Node], Any]) -> Any:
    block = trace.current()
    single = aten.operand(casting.torch_code(ops.F32))
    returned = dividing_as_needed(node, lambda: with_declared_shape(node, rule))
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    results = [_passed_on(x, node) for x in results]
    if _needs_double(node, results):
        return results
    results = [x.to(ops.F32) if isinstance(x, Tensor) and x.dtype is ops.F64 else x for x in results]
    for op in block.ops:
        if any(_DOUBLE in result.type for result in op.results):
            for result in op.results:
                result.type = result.type.replace(_DOUBLE, _SINGLE)
            if op.name == "torch.aten.to.dtype":
                op.operands = [op.operands[0], single, *op.operands[2:]]
            if op.name == "torch.vtensor.literal" and op.attributes:
                with np.errstate(over="ignore"):
                    op.attributes = {"value": op.attributes["value"].astype(np.float32)}
    return results


def _passed_on(result: Any, node: Node) -> Any:
    """No op of TOSA makes an empty tensor, but a function may return one that it was given."""
    if not isinstance(result, Tensor) or 0 not in result.shape:
        return result
    alike = (x for x in node.inputs if isinstance(x, Tensor) and x.shape == result.shape)
    return next((x for x in alike if x.dtype.accumulator is result.dtype.accumulator), result)


def _needs_double(node: Node, results: list[Any]) -> bool:
    """Also for integers that float32 would round. The nodes of a graph have each had their own turn."""
    if any(isinstance(x, Graph | Composite) for x in (*node.attributes.values(), *node.inputs, *results)):
        return True
    data = node.inputs[0] if node.inputs else None
    if data is not None and not data.is_constant and data.dtype.is_integer and data.dtype.bits > 16:
        return True
    if any(x is not None and x.dtype is ops.F64 for x in node.inputs):
        return True
    # A rule may leave the rounding of its result to the engine, if an input has the type of that result.
    is_rounded_later = data is not None and data.dtype.is_float and not _names_double(node)
    return not is_rounded_later and any(x is not None and x.dtype is ops.F64 for x in results)


def _names_double(node: Node) -> bool:
    named = [node.attributes.get(name) for name in ("to", "dtype", "output_datatype", "output_dtype")]
    return ops.F64.code in named or "DOUBLE" in named
