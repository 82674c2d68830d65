"""Decides whether a model's outputs are right, segment by segment where rounding spreads."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.precision import Precision, scales
from tmpatch.diagnose.segments import cut_at, exposing, given_name
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.errors import TmpatchError
from tmpatch.testing.compare import Comparison, Tolerance, compare, elements, with_sign_of

Ask = Callable[[onnx.ModelProto, Feeds], list[np.ndarray]]

_SPREAD = 0.02
"""How far rounding may move a value that no cut is near to, by its part's largest: a few steps of 8 bits."""
_SPREAD_MARGIN = 4
"""Two right runs may differ from the oracle by this factor apart."""
_TIES = 0.05
"""The share of a quantised tensor's codes that may be one step off."""


@dataclass(frozen=True)
class Verdict:
    comparisons: list[Comparison]
    fault: str = ""
    """What is wrong, or empty."""
    note: str = ""


class Judge:
    """`ask` is the oracle, if it can be asked again. `run` compiles a model, and gives the outputs of all runs."""

    def __init__(
        self,
        model: onnx.ModelProto,
        asked: tuple[float | None, float | None] | None,
        ask: Ask | None,
        run: Callable[[onnx.ModelProto], list[list[np.ndarray]]],
    ) -> None:
        self._model, self._asked, self._ask, self._run = model, asked, ask, run
        self._names = [value.name for value in model.graph.output]
        self._precision = Precision(model)

    def verdict(
        self, position: int, feeds: Feeds, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]
    ) -> Verdict:
        if len(outputs) != len(expected):
            return Verdict([], f"got {len(outputs)} outputs, expected {len(expected)}")
        parts = functools.cache(lambda: self._parts(feeds))
        rows = list(zip(self._names, outputs, expected))
        whole = [self._compared(*row, parts) for row in rows]
        wrong = [each.name for each in whole if each.mismatch]
        if self._asked or not any(map(self._may_spread, wrong)):
            return _verdict(whole)
        try:
            segments, shown = self._in_segments(position, feeds, parts)
        except TmpatchError:
            loose = [
                _loosely(*row, parts()) if c.mismatch and self._may_spread(c.name) else c
                for c, row in zip(whole, rows)
            ]
            return _verdict(loose, "rounding spreads in this model, and it could not be compared in segments")
        if faults := [each for each in segments.values() if each.mismatch]:
            own = [segments[name] for name in self._names]
            return replace(_verdict(own), fault=f"value {faults[0].name!r}: {faults[0].mismatch}")
        # Every segment is right. What remains is that the plain program agrees with the one that showed them.
        final = []
        for plain, (name, got, want) in zip(whole, rows):
            if plain.mismatch and not self._compared(name, got, shown[name], parts).mismatch:
                plain = segments[name]
            elif plain.mismatch and self._may_spread(name):
                plain = _loosely(name, got, want, parts(), compare(shown[name], want).max_abs_error or 0)
            final.append(plain)
        drift = max(each.max_abs_error or 0 for each in whole)
        return _verdict(
            final,
            f"rounding spreads in this model, to a difference of {drift:.2g} in all, "
            f"so it was compared in segments between {len(self._cuts)} values",
        )

    def _may_spread(self, name: str) -> bool:
        return bool(self._precision.cuts([name])) or self._precision.rounds_within_a_node(name, ())

    @functools.cached_property
    def _cuts(self) -> list[str]:
        graph = Subgraphs(self._model)
        comparable = set(graph.comparable(range(len(graph.nodes))))
        return [name for name in self._precision.cuts(self._names) if name in comparable]

    @functools.cached_property
    def _exposed(self) -> tuple[onnx.ModelProto, list[list[np.ndarray]]]:
        exposed = exposing(self._model, self._cuts)
        return exposed, self._run(exposed)

    def _in_segments(
        self, position: int, feeds: Feeds, parts: Callable[[], Feeds]
    ) -> tuple[dict[str, Comparison], Feeds]:
        """The compiled model runs whole. The oracle computes each cut value from the compiled ones before it."""
        if self._ask is None or len(self._exposed[1]) <= position:
            raise TmpatchError("there are no inner values")
        exposed, runs = self._exposed
        names = [value.name for value in exposed.graph.output]
        plain = self._ask(exposed, feeds)
        ours = {
            n: with_sign_of(got, like.dtype) if isinstance(like, np.ndarray) else got
            for n, got, like in zip(names, runs[position], plain)
        }
        given = {name: ours[name] for name in self._cuts}
        theirs = dict(
            zip(names, self._ask(cut_at(exposed, given), feeds | {given_name(n): given[n] for n in given}))
        )
        order = [name for node in self._model.graph.node for name in node.output if name in ours]
        comparisons = {}
        for name in dict.fromkeys([*order, *names]):
            comparison = self._compared(name, ours[name], theirs[name], parts, given)
            if comparison.mismatch and self._precision.rounds_within_a_node(name, given):
                comparison = _loosely(name, ours[name], theirs[name], parts())
            comparisons[name] = comparison
        return comparisons, ours

    def _compared(
        self,
        name: str,
        got: np.ndarray,
        want: np.ndarray,
        parts: Callable[[], Feeds],
        given: Collection[str] = (),
    ) -> Comparison:
        usual = self._precision.tolerance(name, elements(want).dtype, given)
        rtol, atol = self._asked or (None, None)
        tolerance = Tolerance(usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol)
        plain = compare(got, want, tolerance, name)
        if not plain.mismatch or plain.max_abs_error is None:
            return plain
        if plain.tolerance is None:
            if not (given and self._precision.is_code(name)):
                return plain
            few = np.count_nonzero(with_sign_of(got, want.dtype) != want) <= max(1, _TIES * want.size)
            return compare(got, want, None, name, slack=np.ones(())) if few else plain
        if atol is not None:
            return plain
        own = [parts()[part] for part in self._precision.joined_parts(name) if part in parts()]
        return compare(got, want, tolerance, name, slack=usual.rtol * scales(elements(want), own))

    def _parts(self, feeds: Feeds) -> Feeds:
        """The oracle's values of all that the outputs are joined from."""
        names = [part for name in self._names for part in self._precision.joined_parts(name)]
        if names and self._ask:
            exposed = exposing(self._model, list(dict.fromkeys(names)))
            with contextlib.suppress(TmpatchError):
                values = zip(exposed.graph.output, self._ask(exposed, feeds))
                return {value.name: array for value, array in values if value.name in names}
        return {}


def _loosely(
    name: str, got: np.ndarray, want: np.ndarray, parts: Mapping[str, np.ndarray], seen: float = 0
) -> Comparison:
    """Within a few quantisation steps of each part, or a few times a difference `seen` in a right run."""
    if elements(want).dtype.kind in "OU":
        return compare(got, want, None, name)
    largest = scales(elements(want), list(parts.values()), largest=True)
    share = max(_SPREAD, _SPREAD_MARGIN * seen / (largest.max(initial=0) or 1))
    return compare(got, want, None, name, slack=share * largest)


def _verdict(comparisons: list[Comparison], note: str = "") -> Verdict:
    faults = [f"output {each.name!r}: {each.mismatch}" for each in comparisons if each.mismatch]
    return Verdict(comparisons, "".join(faults[:1]), note)
