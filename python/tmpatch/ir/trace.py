"""The record of what a rule builds.

MLIR's rewriter cannot roll back, so rules build this record instead. It becomes IR only once the rule has
succeeded, and then only the part that the results need. Tracing a rule also gives its node's result types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from tmpatch.errors import TmpatchError
from tmpatch.ir import dim


class Value:
    """An SSA value: recorded, or (`mlir` is set) already in the module."""

    __slots__ = ("mlir", "op", "type")

    def __init__(self, type: str, op: Op | None = None, mlir: Any = None) -> None:
        self.type, self.op, self.mlir = type, op, mlir


class Op:
    """An attribute is MLIR text, a NumPy array or an MLIR attribute."""

    __slots__ = ("attributes", "live", "location", "name", "operands", "regions", "results")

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


class Block:
    """A scope. What it has built can be reused within it, and by the scopes inside it."""

    __slots__ = ("arguments", "built", "location", "ops", "parent", "sizes", "started")

    def __init__(self, parent: Block | None, location: Any) -> None:
        self.parent, self.location = parent, location
        self.arguments: list[Value] = []
        self.ops: list[Op] = []
        self.built: dict[Hashable, Value] = {}
        self.sizes: dict[dim.Dim, tuple[Value, int]] = {}
        self.started = dim.now()

    def owns(self, size: dim.Size) -> bool:
        """Whether a size depends on something computed here, so that it means nothing outside."""
        return isinstance(size, dim.Dim) and size.born > self.started


_current: ContextVar[Block | None] = ContextVar("tmpatch_block", default=None)


def current() -> Block:
    block = _current.get()
    if block is None:
        raise TmpatchError("tensors can be built only inside a rule, while tmpatch runs it")
    return block


def scope(location: Any = None) -> AbstractContextManager[Block]:
    """Record into a new block, which the caller then uses as a region, splices in, or drops."""
    parent = _current.get()
    return resume(Block(parent, location or (parent and parent.location)))


@contextmanager
def resume(block: Block) -> Iterator[Block]:
    token = _current.set(block)
    try:
        yield block
    finally:
        _current.reset(token)


def record(
    name: str,
    operands: Sequence[Value] = (),
    types: Sequence[str] = (),
    attributes: dict[str, Any] | None = None,
    regions: Sequence[Block] = (),
    location: Any = None,
) -> list[Value]:
    """Add an op. One without results is kept for its effect; any other, only if a result is used."""
    block = current()
    op = Op(name, operands, types, attributes, regions, location or block.location)
    block.ops.append(op)
    return op.results


def once(key: Hashable, build: Callable[[], Value]) -> Value:
    """Build a value unless one with this key is in scope."""
    block = current()
    outer: Block | None = block
    while outer is not None:
        if key in outer.built:
            return outer.built[key]
        outer = outer.parent
    value = block.built[key] = build()
    return value
