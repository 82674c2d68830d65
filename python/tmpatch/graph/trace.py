"""The record of what rules, patterns and passes build.

MLIR's rewriter cannot roll back, so they build this record instead. It becomes IR when the whole function is done,
and then only the part that the results need. Tracing a rule also gives its node's result types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tmpatch.errors import TmpatchError
from tmpatch.graph import dim

if TYPE_CHECKING:
    from tmpatch.graph.builder.call import Call
    from tmpatch.graph.node import Node

PLACEHOLDER = "placeholder"
"""The dialect of the ops that a pass must replace."""


class Value:
    """An SSA value. `mlir` is set once it is in the module, and `replacement` once a pass has replaced it."""

    __slots__ = ("is_measured", "mlir", "op", "replacement", "type")

    def __init__(self, type: str, op: Op | None = None, mlir: Any = None) -> None:
        self.type, self.op, self.mlir = type, op, mlir
        self.replacement: Value | None = None
        self.is_measured = False
        """Whether a formula names its size or its value, so that later ops may read that off it."""

    @property
    def final(self) -> Value:
        value = self
        while value.replacement is not None:
            value = value.replacement
        return value


class Op:
    """An attribute is MLIR text, an MLIR attribute, a NumPy array, or a function that gives such an array."""

    __slots__ = (
        "anchor", "attributes", "call", "condition", "live", "location", "name", "operands", "regions", "results",
        "size",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[str],
        attributes: dict[str, Any] | None,
        regions: Sequence[Block],
        location: Any,
    ) -> None:
        self.name, self.operands, self.attributes = name, operands, attributes
        self.regions, self.location = regions, location
        self.results = [Value(type, self) for type in types]
        self.live = False
        self.anchor: Any = None
        """The op in the module that it goes before, unless it is in a region of another."""
        self.call: Call | None = None
        """How passes see it, if it is a tensor op."""
        self.condition: dim.Dim | None = None
        """What an assertion asserts."""
        self.size: dim.Dim | None = None
        """The size that it reads off a tensor, if a formula gives that too."""


@dataclass(eq=False, slots=True)
class Origin:
    """The model's node that an op is part of."""

    op: str
    inputs: Sequence[Any]
    results: Sequence[Any] = ()
    node: Node | None = None


class Block:
    """A scope. What it has built can be reused within it, and by the scopes inside it."""

    __slots__ = ("arguments", "built", "location", "operands", "ops", "origin", "parent", "started")

    def __init__(self, parent: Block | None, location: Any) -> None:
        self.parent, self.location = parent, location
        self.origin: Origin = parent.origin if parent else Origin("", ())
        self.arguments: list[Value] = []
        self.ops: list[Op] = []
        self.built: dict[Hashable, Value] = {}
        self.operands: Sequence[Any] = ()
        """Of the node or op in hand. Their sizes can be read here."""
        self.started = dim.now()

    def owns(self, size: dim.Size) -> bool:
        """Whether a size depends on something computed here, so that it means nothing outside.

        A formula that has grown too large is treated alike.
        """
        return isinstance(size, dim.Dim) and (size.born > self.started or size.is_overgrown)


class Spelling(NamedTuple):
    """A target's own way to build something. `depth` counts the derivations up to that target."""

    build: Callable[..., Any]
    depth: int


@dataclass(frozen=True)
class Vocabulary:
    """A target, as the builder sees it. `illegal` has each op with the depth of the target that forbids it."""

    target: str
    illegal: Mapping[str, int]
    spellings: Mapping[Hashable, Sequence[Spelling]]
    options: Mapping[str, Any]
    guards: bool = True


class Frame:
    """All the state of tracing. The driver opens one for a function, and each run of a rule one inside that."""

    __slots__ = (
        "block",
        "depth",
        "engine",
        "memo",
        "reads",
        "respelt_at",
        "respelt_op",
        "vocabulary",
    )

    def __init__(
        self, engine: Any, vocabulary: Vocabulary, block: Block | None = None, depth: int = 0
    ) -> None:
        self.engine, self.vocabulary, self.block, self.depth = engine, vocabulary, block, depth
        # The constants whose elements were read: true if by the rule itself, and false if only by the builder.
        self.reads: dict[object, bool] = {}
        # Shared by all the frames under one of the function's own nodes.
        self.memo: dict[Hashable, Any] = {}
        # The op that the most derived target forbids or spells otherwise, and that target's depth.
        self.respelt_op, self.respelt_at = "", -1

    def note_respelt(self, op: str, depth: int) -> None:
        if depth > self.respelt_at:
            self.respelt_op, self.respelt_at = op.removeprefix("torch."), depth


_frame: ContextVar[Frame | None] = ContextVar("tmpatch_frame", default=None)
_OUTSIDE_A_RULE = "tensors can be built only inside a rule, while tmpatch runs it"


def frame() -> Frame:
    found = _frame.get()
    if found is None:
        raise TmpatchError(_OUTSIDE_A_RULE)
    return found


def current_block() -> Block:
    block = frame().block
    if block is None:
        raise TmpatchError(_OUTSIDE_A_RULE)
    return block


def note_read(origin: object, by_rule: bool) -> None:
    found = _frame.get()
    if found is not None and not found.reads.get(origin):
        found.reads[origin] = by_rule


@contextmanager
def entered(inner: Frame) -> Iterator[Frame]:
    token = _frame.set(inner)
    try:
        yield inner
    finally:
        _frame.reset(token)


@contextmanager
def rule_frame(location: Any) -> Iterator[Frame]:
    """For one run of a rule, in a block of its own."""
    outer = frame()
    inner = Frame(outer.engine, outer.vocabulary, _new_block(outer, location), outer.depth + 1)
    inner.memo = outer.memo
    token = _frame.set(inner)
    try:
        yield inner
    finally:
        _frame.reset(token)
        for origin in inner.reads:
            outer.reads.setdefault(origin, False)


def scope(location: Any = None) -> AbstractContextManager[Block]:
    """Record into a new block, which the caller then uses as a region, splices in, or drops."""
    return resume(_new_block(frame(), location))


@contextmanager
def resume(block: Block) -> Iterator[Block]:
    active = frame()
    outer, active.block = active.block, block
    try:
        yield block
    finally:
        active.block = outer


def _new_block(inside: Frame, location: Any) -> Block:
    return Block(inside.block, location or (inside.block and inside.block.location))


def record(
    name: str,
    operands: Sequence[Value] = (),
    types: Sequence[str] = (),
    attributes: dict[str, Any] | None = None,
    regions: Sequence[Block] = (),
    location: Any = None,
) -> list[Value]:
    """Add an op. One without results is kept for its effect; any other, only if a result is used."""
    active, block = frame(), current_block()
    if name in active.vocabulary.illegal:
        active.note_respelt(name, active.vocabulary.illegal[name])
    op = Op(name, operands, types, attributes, regions, location or block.location)
    block.ops.append(op)
    return op.results


def define(symbol: str, build: Callable[[], object]) -> None:
    """Have an op of this name in the module, beside the function. `build` records it, in a scope of its own."""
    definitions = frame().engine.definitions
    if symbol not in definitions:
        with resume(Block(None, current_block().location)) as block:
            build()
        (definitions[symbol],) = block.ops


def once(key: Hashable, build: Callable[[], Value]) -> Value:
    """Build a value unless one with this key is in scope."""
    block = current_block()
    outer: Block | None = block
    while outer is not None:
        if key in outer.built:
            return outer.built[key]
        outer = outer.parent
    value = block.built[key] = build()
    return value
