"""Find every node that stock's lowering fails, crashes or hangs on, when stock stops at the first.

1. Lower the function without the nodes known to be blocked. If that works, the search is over.
2. Lower each distinct form of node on its own, and confirm each kind of failure among the node's ancestors.
3. For a failure that needs its context, bisect for the first node that brings it on, and go back to 1.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import functions, to_bytecode
from tmpatch.diagnose.slicing import Slicer, Unit, form_of, is_typed
from tmpatch.driver.goal import Goal
from tmpatch.driver.supervise import Progress
from tmpatch.testing.batch import run_trials
from tmpatch.testing.trial import STOCK, Case, Outcome, run_trial

_MOST_BISECTIONS = 16
_UNKNOWN_OP = "no converter for"
# The converter decides node by node, so a larger context would not change its mind.
_CONVERTER_REFUSAL = re.compile(rf"{_UNKNOWN_OP}|failed to legalize operation 'torch\.operator'")


@dataclass(frozen=True)
class Culprit:
    unit: Unit
    outcome: Outcome


@dataclass
class Search:
    goal: Goal
    timeout: float | None
    progress: Progress

    def run(self, module: ir.Module, blocked: set[str], kept: set[str]) -> tuple[list[Culprit], set[str]]:
        """The culprits beyond the `blocked` and `kept` origins, and the origins that could not be tried."""
        culprits, untried = [], set()
        for function in _sliceable(module):
            slicer = Slicer(function)
            search = _FunctionSearch(self, slicer, blocked | kept)
            culprits += search.run()
            holders = [unit for unit in slicer.units if not kept.isdisjoint(unit.origins)]
            untried |= {origin for unit in [*search.untried, *holders] for origin in unit.origins}
        return culprits, untried

    def seconds_for(self, op_count: int) -> float:
        return self.goal.seconds_for(op_count, self.timeout)

    def fails_without(self, module: ir.Module, blocked: set[str]) -> bool:
        searches = (_FunctionSearch(self, Slicer(function), blocked) for function in _sliceable(module))
        return not all(search.lower_remaining().ok for search in searches)


def _sliceable(module: ir.Module) -> list[ir.OpView]:
    return [function for function in functions(module) if len(function.regions[0].blocks) == 1]


def cause_of(outcome: Outcome) -> str:
    """Stock's message without the place and the particulars, so that equal faults compare equal."""
    if outcome.status in ("hung", "wrong"):
        return outcome.status
    if outcome.status == "crashed":
        return outcome.detail.partition(":")[0]
    message = outcome.complaints[0].message if outcome.complaints else outcome.detail
    return re.split(r": (?:%|\")", message)[0]


class _FunctionSearch:
    def __init__(self, search: Search, slicer: Slicer, blocked: set[str]) -> None:
        self._search, self._slicer = search, slicer
        self._cut = {unit for unit in slicer.units if not blocked.isdisjoint(unit.origins)}
        self._culprits: list[Culprit] = []
        self._alike: dict[Unit, list[Unit]] = {}
        self.untried: set[Unit] = set()

    def run(self) -> list[Culprit]:
        if self._cut and self.lower_remaining().ok:
            return []
        self._try_each_form()
        for _ in range(_MOST_BISECTIONS):
            outcome = self.lower_remaining()
            if outcome.ok:
                break
            self._bisect(self._remaining(), outcome)
        return [culprit for culprit in self._culprits if culprit.unit not in self.untried]

    def lower_remaining(self) -> Outcome:
        return self._lower(self._remaining(), "the other nodes")

    def _remaining(self) -> list[Unit]:
        """All but the cut units, and those that a cut unit leaves without a type or a sequence."""
        for unit in self._slicer.units:
            lost = any(producer in self._cut or producer in self.untried for producer in unit.producers)
            if lost and unit not in self._cut and not all(map(_can_be_argument, unit.inputs)):
                self.untried.add(unit)
        return [unit for unit in self._slicer.units if unit not in self._cut and unit not in self.untried]

    def _try_each_form(self) -> None:
        failures: dict[str, list[Culprit]] = defaultdict(list)
        for unit, outcome in self._lower_forms(self._remaining()):
            if not outcome.ok:
                failures[cause_of(outcome)] += [Culprit(alike, outcome) for alike in self._alike[unit]]
        order = {unit: position for position, unit in enumerate(self._slicer.units)}
        kinds: dict[tuple[str, str], list[Culprit]] = defaultdict(list)
        for cause, suspects in failures.items():
            for suspect in suspects:
                kinds[cause, _op_names(suspect.unit)].append(suspect)
        for suspects in sorted(kinds.values(), key=lambda kind: min(order[s.unit] for s in kind)):
            self._remaining()
            # A missing converter is certain even where the types are not.
            certain = _UNKNOWN_OP in suspects[0].outcome.detail
            suspects = [s for s in suspects if certain or s.unit not in self.untried]
            if suspects and self._confirmed(min(suspects, key=lambda suspect: order[suspect.unit])):
                self._blame(suspects)

    def _lower_forms(self, units: list[Unit]) -> Iterator[tuple[Unit, Outcome]]:
        forms: dict[str, list[Unit]] = {}
        cases = {}
        for unit in units:
            module = self._slicer.extract([unit])
            alike = self._alike[unit] = forms.setdefault(form_of(module), [])
            alike.append(unit)
            if len(alike) == 1:
                cases[Case(unit.origin, to_bytecode(module), to=self._search.goal)] = unit
        timeout = self._search.seconds_for(max((len(unit.ops) for unit in units), default=0))
        for done, (case, outcome) in enumerate(run_trials(cases, STOCK, timeout=timeout), 1):
            self._search.progress(f"lowering each form of node alone: {done} of {len(cases)}")
            yield cases[case], outcome

    def _confirmed(self, suspect: Culprit) -> bool:
        """Alone, a node lacks the shapes that stock would have folded from its ancestors."""
        if _CONVERTER_REFUSAL.search(suspect.outcome.detail):
            return True
        cone, pending = {suspect.unit}, [suspect.unit]
        while pending:
            fresh = set(pending.pop().producers) - cone - self._cut - self.untried
            cone |= fresh
            pending += fresh
        if len(cone) == 1:
            return True
        outcome = self._lower(cone, f"{suspect.unit.origin} with its ancestors")
        return not outcome.ok and cause_of(outcome) == cause_of(suspect.outcome)

    def _bisect(self, units: list[Unit], whole: Outcome) -> None:
        outcomes = {len(units) - 1: whole}

        def fails(last: int) -> bool:
            outcomes[last] = self._lower(units[: last + 1], f"the first {last + 1} of {len(units)} nodes")
            return not outcomes[last].ok

        first = bisect.bisect_left(range(len(units) - 1), True, key=fails)
        # Repeated layers repeat the fault, and one bisection each would take too long.
        later = set(units[first:])
        self._blame([Culprit(unit, outcomes[first]) for unit in self._alike[units[first]] if unit in later])

    def _blame(self, culprits: list[Culprit]) -> None:
        self._culprits += culprits
        self._cut.update(culprit.unit for culprit in culprits)
        self.untried -= self._cut

    def _lower(self, units: Iterable[Unit], what: str) -> Outcome:
        units = list(units)
        if not units:
            return Outcome("lowered", "import")
        self._search.progress(f"lowering {what}")
        case = Case(what, to_bytecode(self._slicer.extract(units)), to=self._search.goal)
        return run_trial(case, STOCK, timeout=self._search.seconds_for(sum(len(u.ops) for u in units)))


def _can_be_argument(value: ir.Value) -> bool:
    return is_typed(value) and not str(value.type).startswith(
        ("!torch.list", "!torch.optional", "!torch.none")
    )


def _op_names(unit: Unit) -> str:
    return " ".join(
        op.attributes["name"].value if op.name == "torch.operator" else op.name for op in unit.ops
    )
