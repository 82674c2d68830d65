"""Decides whether a model's outputs are right, segment by segment where rounding spreads."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.precision import Precision, scales
from tmpatch.diagnose.segments import cut_at, exposing, given_name
from tmpatch.diagnose.shaking import Ask, Asked, Shaken, within_spread
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.errors import TmpatchError
from tmpatch.testing.compare import Comparison, Tolerance, compare, elements, with_sign_of

_SPREAD = 0.02
"""How far rounding may move a value that no cut is near to, by its part's largest: a few steps of 8 bits."""
_GROSS = 0.1
"""An error of this share is no rounding, whatever its segments say, unless the oracle makes it too."""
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


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    """The first value that is wrong, or empty."""
    mismatch: str
    values: Feeds
    """The inputs, and all that the compiled code computed."""


class Judge:
    """`ask` is the oracle, if it can be asked again. `run` compiles a model, and gives the outputs of all runs.

    A `brief` judge compiles nothing where the oracle differs from itself as much as from the outputs.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        asked: tuple[float | None, float | None] | None,
        ask: Ask | None,
        run: Callable[[onnx.ModelProto], list[list[np.ndarray]]],
        *,
        brief: bool = False,
        original: Asked | None = None,
        in_integers: bool = False,
    ) -> None:
        self._model, self._asked, self._ask, self._run = model, asked, ask, run
        self._names = [value.name for value in model.graph.output]
        self._precision = Precision(model, in_integers)
        self._rounds_coarsely = any(map(self._precision.may_spread, self._names))
        self._is_brief, self._shaken = brief, Shaken(original or Asked(model, {}), ask, self._rounds_coarsely)
        self._exposed: dict[tuple[str, ...], tuple[onnx.ModelProto, list[list[np.ndarray]]]] = {}

    def verdict(
        self, position: int, feeds: Feeds, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]
    ) -> Verdict:
        if len(outputs) != len(expected):
            return Verdict([], f"got {len(outputs)} outputs, expected {len(expected)}")
        parts = functools.cache(lambda: self._parts(feeds))
        rows = list(zip(self._names, outputs, expected))
        whole = [self._compared(*row, parts) for row in rows]
        wrong = [each.name for each in whole if each.mismatch]
        if self._asked or not wrong:
            return _verdict(whole)
        drift = max(each.max_abs_error or 0 for each in whole)
        spreads = f"rounding spreads in this model, to a difference of {drift:.2g} in all"

        def is_unsteady(name: str) -> bool:
            """Whether the oracle differs from itself about as much."""
            _, got, want = rows[place := self._names.index(name)]
            others = (each[place] for each in self._shaken.answers(position, feeds))
            return within_spread(got, want, others, lambda x: self._compared(name, x, want, parts))

        if (self._is_brief or not any(map(self._precision.may_spread, wrong))) and all(
            map(is_unsteady, wrong)
        ):
            excused = [replace(each, mismatch="") for each in whole]
            note = f"{spreads}, and the oracle differs from itself about as much"
            if self._is_brief:
                return _verdict(excused, note)
            found = self.first_wrong_node(position, feeds)
            if found is None or not found.mismatch:
                return _verdict(excused, note + ", so it was compared node by node" * (found is not None))
            return replace(_verdict(whole), fault=f"value {found.name!r}: {found.mismatch}")
        if not any(map(self._precision.may_spread, wrong)):
            return _verdict(whole)
        try:
            segments, shown = self._in_segments(position, feeds, parts, self._cuts)
        except TmpatchError:
            loose = [
                _loosely(*row, parts()) if c.mismatch and self._precision.may_spread(c.name) else c
                for c, row in zip(whole, rows)
            ]
            return _verdict(loose, "rounding spreads in this model, and it could not be compared in segments")
        if faults := [each for each in segments.values() if each.mismatch]:
            own = [segments[name] for name in self._names]
            return replace(_verdict(own), fault=f"value {faults[0].name!r}: {faults[0].mismatch}")

        def in_the_end(plain: Comparison, name: str, got: np.ndarray, want: np.ndarray) -> Comparison:
            """The plain program must agree with the one that showed its segments, and be of use to its caller."""
            if self._precision.in_integers and np.array_equal(with_sign_of(got, want.dtype), shown[name]):
                return segments[name]  # A step at each op is all that fixed point promises.
            if _loosely(name, got, want, parts(), share=_GROSS).mismatch and not is_unsteady(name):
                return plain
            if not self._compared(name, got, shown[name], parts).mismatch:
                return segments[name]
            seen = compare(shown[name], want).max_abs_error or 0
            return _loosely(name, got, want, parts(), seen) if self._precision.may_spread(name) else plain

        final = [in_the_end(each, *row) if each.mismatch else each for each, row in zip(whole, rows)]
        note = f"{spreads}, so it was compared in segments between {len(self._cuts)} values"
        return _verdict(final, "" if any(each.mismatch for each in final) else note)

    def first_wrong_node(self, position: int, feeds: Feeds) -> NodeVerdict | None:
        """Each node is judged on the compiled values before it. None if those cannot be had."""
        try:
            steps, shown = self._in_segments(position, feeds, dict, self._inner)
        except TmpatchError:
            return None
        wrong = next((each for each in steps.values() if each.mismatch), None)
        return NodeVerdict(wrong.name if wrong else "", wrong.mismatch if wrong else "", feeds | shown)

    def is_as_near(self, outputs: Sequence[np.ndarray], right: Feeds, expected: Sequence[np.ndarray]) -> bool:
        """Whether the outputs are those of a `right` run, or about as far from the oracle's as those are."""

        def fits(name: str, got: np.ndarray, want: np.ndarray) -> bool:
            against = functools.partial(self._compared, name, want=want, parts=dict)
            is_same = not (against(got).mismatch and compare(got, right[name]).mismatch)
            return is_same or within_spread(got, want, [right[name]], against)

        return all(map(fits, self._names, outputs, expected))

    def expect_rounding(self, position: int, feeds: Feeds) -> None:
        """Asks the oracle now for what a brief verdict will need, if the model rounds coarsely."""
        if self._rounds_coarsely:
            next(self._shaken.answers(position, feeds), None)

    @functools.cached_property
    def _inner(self) -> tuple[str, ...]:
        """All the values that can be shown, and that depend on an input."""
        graph = Subgraphs(self._model)
        return tuple(filter(self._precision.can_be_shown, graph.comparable(range(len(graph.nodes)))))

    @functools.cached_property
    def _cuts(self) -> tuple[str, ...]:
        return tuple(filter(set(self._inner).__contains__, self._precision.cuts(self._names)))

    def _in_segments(
        self, position: int, feeds: Feeds, parts: Callable[[], Feeds], cuts: tuple[str, ...]
    ) -> tuple[dict[str, Comparison], Feeds]:
        """The compiled model runs whole. The oracle computes each cut value from the compiled ones before it."""
        if self._ask is not None and cuts not in self._exposed:
            self._exposed[cuts] = (exposed := exposing(self._model, cuts)), self._run(exposed)
        if self._ask is None or len(self._exposed[cuts][1]) <= position:
            raise TmpatchError("there are no inner values")
        exposed, runs = self._exposed[cuts]
        names = [value.name for value in exposed.graph.output]
        plain = self._ask(exposed, feeds)
        ours = {
            n: with_sign_of(got, like.dtype) if isinstance(like, np.ndarray) else got
            for n, got, like in zip(names, runs[position], plain)
        }
        given = {name: ours[name] for name in cuts if isinstance(ours[name], np.ndarray)}
        theirs = dict(
            zip(names, self._ask(cut_at(exposed, given), feeds | {given_name(n): given[n] for n in given}))
        )
        order = [name for node in self._model.graph.node for name in node.output if name in ours]
        comparisons, known = {}, frozenset(given)
        for name in dict.fromkeys([*order, *names]):
            comparison = self._compared(name, ours[name], theirs[name], parts, known)
            if comparison.mismatch and self._precision.rounds_within_a_node(name, known):
                comparison = _loosely(name, ours[name], theirs[name], parts())
            comparisons[name] = comparison
        return comparisons, ours

    def _compared(
        self,
        name: str,
        got: np.ndarray,
        want: np.ndarray,
        parts: Callable[[], Feeds],
        given: frozenset[str] = frozenset(),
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
            most = want.size if self._precision.in_integers else max(1, _TIES * want.size)
            few = np.count_nonzero(with_sign_of(got, want.dtype) != want) <= most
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
    name: str,
    got: np.ndarray,
    want: np.ndarray,
    parts: Mapping[str, np.ndarray],
    seen: float = 0,
    share: float = _SPREAD,
) -> Comparison:
    """Within a few quantisation steps of each part, or a few times a difference `seen` in a right run."""
    if elements(want).dtype.kind in "OU":
        return compare(got, want, None, name)
    largest = scales(elements(want), list(parts.values()), largest=True)
    share = max(share, _SPREAD_MARGIN * seen / (largest.max(initial=0) or 1))
    return compare(got, want, None, name, slack=share * largest)


def _verdict(comparisons: list[Comparison], note: str = "") -> Verdict:
    faults = [f"output {each.name!r}: {each.mismatch}" for each in comparisons if each.mismatch]
    return Verdict(comparisons, "".join(faults[:1]), note)
