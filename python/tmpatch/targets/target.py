"""What a back end gets right, what it can express, and how the builder spells things for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from tmpatch.graph.declared import Declared
from tmpatch.graph.trace import Spelling, Vocabulary
from tmpatch.targets.backend import Backend

if TYPE_CHECKING:
    from tmpatch.graph.function import Function
    from tmpatch.rewrite.patterns.pattern import Pattern
    from tmpatch.rewrite.rule import Rule

_Function = TypeVar("_Function", bound=Callable[..., Any])
Predicate = Callable[..., object]
Refusal = Callable[[str, Sequence[Declared], Sequence[Declared]], str | None]
Pass = Callable[["Function"], None]
Versions = int | Iterable[int] | None

DEFAULT_TARGET = "iree"
"""The target where none is named. Its IR is right for both linalg and IREE."""

_ONNX = "onnx."
_WORKAROUND_OPSET = 24
_NO_CONVERTER = "stock has no converter"
_ONLY_TYPES = "stock is right; the rule gives the result's type, and takes over empty tensors as a precaution"


@dataclass(frozen=True)
class Fault:
    """Something that a back end does wrong with an op, and a small model that shows it."""

    target: str
    reason: str
    witness: str | None = None
    opset: int | None = None
    rule: str | None = None
    """The name of the rule that takes such nodes, where the op has several."""
    applies: Predicate | None = None
    """Tells the nodes that have this fault. Without it, the fault explains the forms that are not trusted."""
    cure: Callable[..., Any] | None = None
    """The spelling or pass that works round it, if no rule does."""

    def witness_text(self, rule: Rule) -> str | None:
        """The witness in ONNX's text format. A bare graph gets a header."""
        if self.witness is None or self.witness.lstrip().startswith("<"):
            return self.witness
        opsets = {"": 21, rule.domain: self.opset or max(rule.versions)}
        imports = ", ".join(f'"{name}": {version}' for name, version in opsets.items())
        return f"<ir_version: 10, opset_import: [{imports}]>\nwitness {self.witness.strip()}"


@dataclass(frozen=True)
class Trust:
    """The forms of an op that stock converts right."""

    holds: Predicate
    versions: frozenset[int] | None
    by: Target


@dataclass(eq=False)
class Target:
    """A back end. Make one with `derive`: it inherits all that it does not say itself."""

    name: str
    backend: Backend
    summary: str = ""
    parent: Target | None = field(default=None, repr=False)
    opset_floors: Mapping[str, int] = field(default_factory=dict, repr=False)
    """For each op, the function opset below which stock skips its converter."""
    illegal: frozenset[str] = field(default=frozenset(), repr=False)
    native: frozenset[str] = field(default=frozenset(), repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    choose_backend: Callable[[Mapping[str, Any]], Backend] | None = field(default=None, repr=False)
    """Gives the back end, where that depends on the options."""
    patterns: Sequence[Pattern] = field(default=(), repr=False, kw_only=True)
    passes: Sequence[Pass] = field(default=(), repr=False, kw_only=True)
    left_out: Sequence[object] = field(default=(), repr=False, kw_only=True)
    """What it does not inherit."""

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self._trusts: dict[str, list[Trust]] = {}
        self._faults: dict[tuple[str, str], list[Fault]] = {}
        self._spellings: dict[Hashable, list[Callable[..., Any]]] = {}
        self._substitutes: dict[str, list[Callable[..., Any]]] = {}
        self._refusals: list[Refusal] = []

    def derive(
        self,
        name: str,
        *,
        summary: str = "",
        illegal: str | Iterable[str] = (),
        legal: str | Iterable[str] = (),
        native: str | Iterable[str] = (),
        backend: Backend | Callable[[Mapping[str, Any]], Backend] | None = None,
        opset_floors: Mapping[str, int] | None = None,
        options: Mapping[str, Any] | None = None,
        patterns: Iterable[Pattern] = (),
        passes: Iterable[Pass] = (),
        without: Collection[Pattern | Callable[..., Any]] = (),
    ) -> Target:
        """A target like this one.

        It cannot lower the `illegal` torch ops, such as `aten.erf`, but can lower the `legal` ones, which this
        one cannot. It takes the `native` ONNX ops as they are. Its spellings read the `options`, and `backend`
        may be a function of those. Its `patterns` are tried before this one's, and its `passes` run after this
        one's. It is `without` the patterns, passes and spellings that are listed there.
        """
        options = {**self.options, **(options or {})}
        choose_backend = (
            self.choose_backend if backend is None else None if isinstance(backend, Backend) else backend
        )
        return Target(
            name,
            choose_backend(options)
            if choose_backend
            else backend
            if isinstance(backend, Backend)
            else self.backend,
            summary or f"Derived from {self.name}",
            self,
            {**self.opset_floors, **(opset_floors or {})},
            (self.illegal - _torch_names(legal)) | _torch_names(illegal),
            self.native | as_names(native),
            options,
            choose_backend,
            patterns=(*patterns, *(each for each in self.patterns if each not in without)),
            passes=(*(each for each in self.passes if each not in without), *passes),
            left_out=(*self.left_out, *without),
        )

    def converts(self, *ops: str, versions: Versions = None) -> Callable[[_Function], _Function]:
        """Trust stock with the nodes of these ops on which the predicate holds, whatever the parent says.

        It takes the rule's inputs, and those of its attributes that it names. The keywords `outputs` and
        `results` are the declared outputs and the rule's results.
        """
        exact = None if versions is None else frozenset([versions] if isinstance(versions, int) else versions)

        def decorate(predicate: _Function) -> _Function:
            for op in ops:
                self._trusts.setdefault(op, []).append(Trust(predicate, exact, self))
            return predicate

        return decorate

    def converts_always(self, *ops: str, versions: Versions = None) -> None:
        """Trust stock with every form of these ops."""
        self.converts(*ops, versions=versions)(_always)

    def trusts_only(self, *ops: str, otherwise: str, witness: str | None = None) -> None:
        """Of the parent's trust, keep that in these ops, whatever this target spells in another way.

        `otherwise` is the reason to rewrite all others, and one `witness` stands for them all.
        """
        assert self.parent is not None
        for op in {*ops} | {op for target in self.parent._lineage() for op in target._trusts}:
            if op in ops:
                inherited = [
                    trust for target in self.parent._lineage() for trust in target._trusts.get(op, ())
                ]
                self._trusts[op] = [replace(trust, by=self) for trust in inherited]
            else:
                self._faults.setdefault(("", op), []).append(
                    Fault(self.name, otherwise, witness, applies=_always)
                )

    def refuses(self, refusal: Refusal) -> Refusal:
        """Block the nodes behind the ops that remain when all is rewritten, where the function gives a reason.

        It takes an op's name, and the types of its operands and of its results.
        """
        self._refusals.append(refusal)
        return refusal

    def refusals(self) -> list[Refusal]:
        return [] if self.backend.is_partial else [r for t in self._lineage() for r in t._refusals]

    def fault(
        self,
        op: str,
        reason: str,
        *,
        witness: str | None = None,
        domain: str = "",
        rule: str | None = None,
        opset: int | None = None,
    ) -> None:
        """Say why the forms of an op that are not trusted are rewritten."""
        self._faults.setdefault((domain, op), []).append(Fault(self.name, reason, witness, opset, rule))

    def fails(
        self,
        op: str,
        reason: str,
        *,
        witness: str | None = None,
        rule: str | None = None,
        opset: int | None = None,
    ) -> Callable[[_Function], _Function]:
        """Rewrite the nodes on which the predicate holds, though they are trusted. It is called as in `converts`."""

        def decorate(predicate: _Function) -> _Function:
            fault = Fault(self.name, reason, witness, opset, rule, predicate)
            self._faults.setdefault(("", op), []).append(fault)
            return predicate

        return decorate

    def spells(self, *what: str | Callable[..., Any]) -> Callable[[_Function], _Function]:
        """Build a torch op, such as `aten.erf`, or a spellable function, such as `ops.for_loop`, in another way.

        The spelling of an op takes its operands and the keywords `shape` and `dtype`, or `types` if the op has
        several results. That of an ONNX op, such as `onnx.Reshape`, is called as in `converts`, and may take the
        keyword `rule`, which builds the node on other inputs. Each raises NotApplicable to leave a call to the parent's
        spelling, or the plain one.
        """

        def decorate(function: _Function) -> _Function:
            for each in what:
                if not isinstance(each, str) and not hasattr(each, "spelt_as"):
                    raise TypeError(f"{each.__name__} is not spellable; spell the aten ops that it builds")
                is_torch = isinstance(each, str) and not each.startswith(_ONNX)
                key = _torch_name(str(each)) if is_torch else getattr(each, "spelt_as", each)
                self._spellings.setdefault(key, []).append(function)
            return function

        return decorate

    def substitutes(self, *ops: str) -> Callable[[_Function], _Function]:
        """As `spells`, but only for the targets, this one or derived, in which the op is illegal."""

        def decorate(function: _Function) -> _Function:
            for op in ops:
                self._substitutes.setdefault(_torch_name(op), []).append(function)
            return function

        return decorate

    def works_round(
        self, op: str, reason: str, *, by: Callable[..., Any], witness: str, rule: str | None = None
    ) -> None:
        """Say what a spelling or a pass is for. Without it, the witness goes wrong at a node of `op`."""
        self._faults.setdefault(("", op), []).append(
            Fault(self.name, reason, witness, _WORKAROUND_OPSET, rule, cure=by)
        )

    def faults(self, rule: Rule) -> list[Fault]:
        """What this target does wrong with a rule's nodes, inherited faults first."""
        return [fault for fault in self._declared(rule) if not fault.cure]

    def workarounds(self, rule: Rule) -> list[Fault]:
        """The faults that a spelling or a pass mends, and whose witnesses show them at a node of this rule."""
        return [fault for fault in self._declared(rule) if fault.cure]

    def _declared(self, rule: Rule) -> list[Fault]:
        listed = (target._faults.get((rule.domain, rule.op), ()) for target in reversed([*self._lineage()]))
        return [fault for faults in listed for fault in faults if fault.rule in (None, rule.name)]

    def reason(self, rule: Rule) -> str:
        """Why a rule rewrites nodes for this target."""
        faults = self.faults(rule)
        general = [fault for fault in faults if fault.applies is None] or faults
        if general:
            return "; ".join(fault.reason for fault in general)
        is_trusted = not rule.domain and any(self.trust(rule.op, version) for version in rule.versions)
        return _ONLY_TYPES if is_trusted else _NO_CONVERTER

    def trust(self, op: str, version: int) -> Trust | None:
        """The nearest `converts` for this version of a standard op."""
        for target in self._lineage():
            for trust in target._trusts.get(op, ()):
                if trust.versions is None or version in trust.versions:
                    return trust
        return None

    def vocabulary(self) -> Vocabulary:
        """All that the builder needs of this target."""
        illegal = {op: max(t.depth for t in self._lineage() if t._forbids(op)) for op in self.illegal}
        spellings: dict[Hashable, list[Spelling]] = {}
        for target in self._lineage():
            for key, functions in target._spellings.items():
                spellings.setdefault(key, []).extend(
                    Spelling(f, target.depth) for f in functions if f not in self.left_out
                )
            for op in target._substitutes.keys() & illegal:
                spellings.setdefault(op, []).extend(Spelling(f, illegal[op]) for f in target._substitutes[op])
        return Vocabulary(self.name, illegal, spellings, self.options)

    def torch_ops(self) -> set[str]:
        """Those that it names."""
        named = {key for each in self._lineage() for key in (*each._spellings, *each._substitutes)}
        return {key for key in named if isinstance(key, str) and not key.startswith(_ONNX)} | self.illegal

    def onnx_ops(self) -> set[tuple[str, str]]:
        """The domain and name of each that it names."""
        names = {*self.native, *self.opset_floors}
        for each in self._lineage():
            names |= {*each._trusts, *(f"{domain}.{op}" for domain, op in each._faults)}
            names |= {
                key[len(_ONNX) :] for key in each._spellings if isinstance(key, str) and key.startswith(_ONNX)
            }
        parts = (name.replace("::", ".").replace(":", ".").rpartition(".") for name in names)
        return {("" if domain == "ai.onnx" else domain, op) for domain, _, op in parts}

    def _forbids(self, op: str) -> bool:
        return op in self.illegal and not (self.parent and op in self.parent.illegal)

    def _lineage(self) -> Iterator[Target]:
        target: Target | None = self
        while target is not None:
            yield target
            target = target.parent


def as_names(names: str | Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _torch_name(op: str) -> str:
    return "torch." + op.removeprefix("torch.").replace("::", ".")


def _torch_names(ops: str | Iterable[str]) -> frozenset[str]:
    return frozenset(map(_torch_name, as_names(ops)))


def _always() -> bool:
    return True
