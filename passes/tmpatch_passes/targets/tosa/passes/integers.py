"""Without the profile pro_fp, a quantised network is computed in integers.

Each tensor between a DequantizeLinear and the next QuantizeLinear gets a `Real`, which says how integers hold it.
The codes at the end are built from that, so that nothing needs the floats any more.
"""

from __future__ import annotations

import numpy as np

from tmpatch import Function, MatchedNode, Tensor, TmpatchError, Unsupported, ops
from tmpatch.targets import Value
from tmpatch_passes.targets.tosa.integer import dialect, qlinear  # noqa: F401
from tmpatch_passes.targets.tosa.integer.layout import cancel_transposes
from tmpatch_passes.targets.tosa.integer.nodes import ELEMENTWISE, FORMS, ON_CODES, REARRANGEMENTS, tabulated
from tmpatch_passes.targets.tosa.integer.quantization import BYTES, as_real, rounded, whole_numbers
from tmpatch_passes.targets.tosa.integer.values import Constant, Real

_NO_FLOATS = "TOSA's profile pro_int has no floats, and "
_AT_THE_BOUNDARY = "; --quantized-io leaves that to the caller"


def compute_in_integers(function: Function) -> None:
    if "pro_fp" in ops.target_option("profiles"):
        return
    network = _Network(function)
    for node in function.nodes():
        network.visit(node)
    function.expand({call for call in function.calls() if call.build_node})
    cancel_transposes(function)
    dialect.write_out(function)


class _Network:
    def __init__(self, function: Function) -> None:
        self._function, self._returned = function, set(function.outputs)
        self._reals: dict[Value, Real] = {}
        self._lost: set[Value] = set()
        """The floats and dynamic shapes behind a node that is refused."""

    def visit(self, node: MatchedNode) -> None:
        inputs, results = ([x for x in each if x is not None] for each in (node.inputs, node.results))
        is_quantization = node.op.startswith(("Q", "Dequantize")) and node.op in FORMS
        keeps_steps = is_quantization or (node.op in REARRANGEMENTS and results[0].dtype.is_float)
        is_folded = not keeps_steps and all(y.is_constant or y.holds_sizes for y in results)
        if is_folded or all(any(y.value is x.value for x in inputs) for y in results):
            return
        tensors = (*results, *(x for x in inputs if not x.is_constant))
        needs_floats = is_quantization or any(x.dtype.is_float for x in tensors)
        if not needs_floats and not (node.op in ON_CODES and results[0].dtype in BYTES):
            return
        try:
            if not all(x.is_static and x.size for x in tensors):
                raise Unsupported("its integers need static shapes; pin the dims with --dim or --input-shape")
            self._compute(node)
        except TmpatchError as error:
            if needs_floats or node.op == "Resize":  # Any other op on bytes has its usual form.
                self._give_up(inputs, results, str(error))

    def _give_up(self, inputs: list[Tensor], results: list[Tensor], reason: str) -> None:
        is_strict = ops.target_option("validate") and not ops.target_option("partial")
        if is_strict and self._lost.isdisjoint(x.value for x in inputs):
            self._function.refuse(_NO_FLOATS + reason)
        self._lost.update(y.value for y in results if y.dtype.is_float or not y.is_static)

    def _compute(self, node: MatchedNode) -> None:
        operands, first = [self._real(node, x) for x in node.inputs], node.results[0]
        is_tabular = node.op in ELEMENTWISE and first.dtype is ops.F32
        built = tabulated(node, operands, first) if is_tabular else None
        if built is None and node.op not in FORMS:
            raise Unsupported(
                "its operand is not quantised" if is_tabular else "this op has no form in integers"
            )
        built = built or FORMS[node.op](node, *operands)
        reals = built if isinstance(built, list) else [built]
        if len(reals) < sum(y is not None for y in node.results):
            raise Unsupported("only its first result has a form in integers")
        codes = []
        for y, real in zip(node.results, reals):
            if y.dtype in BYTES and not isinstance(real, Constant):
                real = rounded(real, whole_numbers(y.dtype), y.dtype)
                codes.append(dialect.as_bytes(real.linear()[0], y.dtype))
            elif y.dtype.is_float and y.value in self._returned:
                advice = _AT_THE_BOUNDARY * (node.op == "DequantizeLinear")
                raise Unsupported(f"its result is a float output of the model{advice}")
            self._reals[y.value] = real
        if codes:
            self._function.replace(node, codes)

    def _real(self, node: MatchedNode, x: Tensor | None) -> Real | None:
        """None for what only places elements, such as indices or a condition that a run shows."""
        if x is None or x.size == 0:
            return None
        if x.value not in self._reals:
            if x.is_constant:
                self._reals[x.value] = Constant(
                    x.numpy().astype(np.float64 if x.dtype.is_float else np.int64)
                )
            elif x.dtype in BYTES:
                self._reals[x.value] = as_real(x)
            elif x.dtype.is_float:
                advice = _AT_THE_BOUNDARY * (node.op == "QuantizeLinear")
                raise Unsupported(f"its operand is a float that no DequantizeLinear gives{advice}")
            elif x is node.inputs[0] and node.op != "Where":
                raise Unsupported(f"its operand is {x.dtype}, and only 8 bits are computed in integers")
        return self._reals.get(x.value)
