"""Judges gradients, which no oracle runs, by finite differences. The other outputs are computed from them."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.gradient_graphs import Claim, claims_of, in_standard_ops
from tmpatch.diagnose.judge import Verdict
from tmpatch.diagnose.precision import Precision, scales
from tmpatch.diagnose.segments import exposing
from tmpatch.driver.supervise import Progress
from tmpatch.graph.arrays import to_array
from tmpatch.importer.walk import reads
from tmpatch.testing.compare import Comparison, Tolerance, compare, elements
from tmpatch.testing.differences import Differences, Slope, nodes_behind
from tmpatch.testing.oracles import OracleError, Runner
from tmpatch.testing.precise import F32, F64, PreciseRun, Values, is_float

DIFFERENCES = "differences"
"""What a result has in place of an oracle's name."""
_MOST_PROBES = 16
_BUDGET = 4e7
"""How many elements all probes together may compute, unless that leaves a gradient with none."""
_NODE_COST = 2000
_LARGEST_DOUBT = 0.1
_ROUNDING = 1e-6


def forward_runner(model: onnx.ModelProto) -> Runner:
    """Gives no outputs. It only finds out whether the oracles can run the forward pass on some inputs."""
    standard = in_standard_ops(model)
    wanted = [claim.y for claim in claims_of(model) if not _is_of_a_gradient(claim, standard)]

    def run(feeds: Values) -> list[np.ndarray]:
        _values(standard, wanted, feeds)
        return []

    return run


def _is_of_a_gradient(claim: Claim, model: onnx.ModelProto) -> bool:
    return any(node.op_type == "Gradient" for node in nodes_behind([claim.y], model.graph.node, claim.fed))


def _values(model: onnx.ModelProto, names: Sequence[str], given: Values) -> dict[str, np.ndarray]:
    nodes = nodes_behind(names, model.graph.node, given)
    needed = {*names, *(name for node in nodes for name in reads(node))}
    constants = {t.name: to_array(t) for t in model.graph.initializer if t.name in needed}
    made = {*constants, *given, *(name for node in nodes for name in node.output)}
    if lacking := sorted(needed - made):
        raise OracleError(f"no oracle computes {lacking[0]!r}")
    values = PreciseRun(model, nodes, constants | {n: given[n] for n in needed if n in given}).values
    return {name: values[name] for name in names}


class GradientJudge:
    """`shown` is the model with its gradients as outputs too."""

    def __init__(self, model: onnx.ModelProto, rtol: float | None, atol: float | None) -> None:
        self._claims, self._asked = claims_of(model), (rtol, atol)
        self._gradients = [name for claim in self._claims for name in claim.gradients]
        self._outputs = [value.name for value in model.graph.output]
        self.shown = exposing(model, self._gradients)
        self._model, self._precision = in_standard_ops(model), Precision(model)

    def verdict(
        self, feeds: Feeds, shown: Sequence[np.ndarray], outputs: Sequence[np.ndarray], say: Progress
    ) -> Verdict:
        """`shown` are the outputs of that model, and `outputs` those of the user's own."""
        ours = {value.name: y for value, y in zip(self.shown.graph.output, shown)}
        given = {**feeds, **{name: ours[name] for name in self._gradients}}
        ours |= zip(self._outputs, outputs)
        comparisons, notes = dict[str, Comparison](), list[str]()
        for claim in self._claims:
            if _is_of_a_gradient(claim, self._model):
                notes.append(f"the gradient of {claim.y!r} is of a second order, and is not checked")
            else:
                comparisons |= self._judge(claim, given, ours, notes, say)
        comparisons |= self._others(given, ours)
        faults = [f"{each.name!r}: {each.mismatch}" for each in comparisons.values() if each.mismatch]
        return Verdict(list(comparisons.values()), "".join(faults[:1]), "; ".join(notes))

    def _others(self, given: Values, ours: Values) -> dict[str, Comparison]:
        names = [name for name in self._outputs if name not in self._gradients]

        @functools.cache
        def with_rounding(sign: int) -> dict[str, np.ndarray]:
            """Adam takes a whole step along a gradient that is mere rounding, which two builds may not share."""
            moved = {name: given[name].astype(F64) for name in self._gradients}
            moved = {name: g + sign * _ROUNDING * (1 + np.abs(g).max(initial=0)) for name, g in moved.items()}
            return _values(self._model, names, {**given, **moved})

        comparisons = {}
        for name, precise in _values(self._model, names, given).items():
            got, has_floats = ours[name], is_float(precise) and is_float(ours[name])
            want = precise.astype(got.dtype) if has_floats else precise
            tolerance = self._tolerance(name, elements(want).dtype)
            comparisons[name] = compare(got, want, tolerance, name)
            if comparisons[name].mismatch and has_floats and self._asked[1] is None:
                spread = np.nan_to_num(np.abs(with_rounding(1)[name] - with_rounding(-1)[name]))
                slack = tolerance.rtol * scales(want) + spread
                comparisons[name] = compare(got, want, tolerance, name, slack=slack)
        return comparisons

    def _tolerance(self, name: str, dtype: np.dtype) -> Tolerance:
        usual, (rtol, atol) = self._precision.tolerance(name, dtype), self._asked
        return Tolerance(usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol)

    def _judge(
        self, claim: Claim, given: Values, ours: Values, notes: list[str], say: Progress
    ) -> dict[str, Comparison]:
        fed = _values(self._model, list(claim.fed.values()), given)
        start = {**given, **{name: fed[other] for name, other in claim.fed.items()}}
        differences = Differences(self._model, claim.y, start, claim.gradients.values())
        if differences.precision == F32:
            ops = ", ".join(sorted({node.op_type for node in differences.run.in_float32}))
            notes.append(f"no oracle has {ops} in float64, so the finite differences are rougher")
        cost = sum(_NODE_COST + elements(x).size for x in differences.run.values.values())
        count = int(np.clip(_BUDGET / cost / len(claim.gradients), 1, _MOST_PROBES))
        comparisons = {}
        for done, (name, variable) in enumerate(claim.gradients.items()):
            say(f"finite differences, {done}/{len(claim.gradients)} gradients")
            tolerance = self._tolerance(claim.y, ours[name].dtype)
            if found := _compared(name, ours[name], variable, differences, count, tolerance):
                comparisons[name] = found
        if unjudged := [name for name in claim.gradients if name not in comparisons and ours[name].size]:
            if not comparisons:
                raise OracleError(
                    f"{claim.y!r} has a kink, or is not finite, on these inputs; give other --inputs"
                )
            notes.append(f"{', '.join(map(repr, unjudged))} could not be checked: the slope there is unclear")
        return comparisons


def _compared(
    name: str, got: np.ndarray, variable: str, differences: Differences, count: int, tolerance: Tolerance
) -> Comparison | None:
    """Element by element if there are few, and else along directions that take in every element."""
    label, shape = compare(got, got).type, differences.run.values[variable].shape
    if got.shape != shape:
        return Comparison(name, label, None, None, f"its shape is not that of {variable!r}, {list(shape)}")
    random, gradient = np.random.default_rng(zlib.crc32(name.encode())), got.astype(np.float64).ravel()
    is_small = got.size <= count
    probes: list[tuple[float, Slope]] = []
    for index in range(min(count, got.size)):
        direction = np.eye(1, got.size, index)[0] if is_small else random.choice([-1.0, 1.0], got.size)
        claimed = gradient[index] if is_small else gradient @ direction
        probes.append((claimed, differences.along(variable, direction.reshape(shape))))
    slopes, doubts = (np.array([getattr(slope, key) for _, slope in probes]) for key in ("value", "doubt"))
    # A sum's rounding goes with its terms. Along a direction, those are all elements of the gradient.
    finite = gradient[np.isfinite(gradient)]
    scale = np.abs(finite).max(initial=0) if is_small else np.linalg.norm(finite)
    is_clear = doubts <= _LARGEST_DOUBT * np.maximum(np.abs(slopes), scale) + tolerance.atol
    if not is_clear.any():
        return None
    claims = np.array([claimed for claimed, _ in probes])[is_clear]
    slack = (
        doubts[is_clear] + tolerance.rtol * scale + tolerance.atol * (1 if is_small else np.sqrt(got.size))
    )
    found = compare(claims, slopes[is_clear], tolerance, name, slack=slack)
    how = "elements" if is_small else "slopes along random directions"
    return replace(found, type=label, mismatch=found.mismatch and f"of its {how}, {found.mismatch}")
