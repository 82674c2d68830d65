"""The graph of one function, from when its nodes have been through the rules until it is emitted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from tmpatch.graph import trace
from tmpatch.graph.builder import aten, layout
from tmpatch.graph.builder.call import Call
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.emit import walk
from tmpatch.graph.trace import Block, Op, Value
from tmpatch.locations import places

if TYPE_CHECKING:
    from tmpatch.rewrite.patterns.matching import MatchedNode

_LIST, _SIZE = "torch.prim.ListConstruct", "torch.aten.size.int"


class Function:
    """What a pass works on. Nothing is ever removed: an op that no result needs is passed over, and not emitted."""

    def __init__(self) -> None:
        self.body = Block(None, None)
        self.outputs: list[Value] = []
        """What is read from outside this graph, as by the function's return."""
        self.is_changed = False
        """Whether a pattern or a pass has replaced anything."""
        self.location: Any = None
        """Of the op that a pass is at."""
        self.region: Hashable = None
        """Tells the branch or loop body of that op from all others."""
        self.model_nodes: Callable[[], Iterable[tuple[Any, MatchedNode]]] = tuple
        """Each with the op in the module that its own ops go before."""
        self.refusals: list[tuple[Any, str]] = []
        self._replacements: dict[Value, Tensor] = {}
        self._is_marked = False
        self._users: dict[Value, list[Call | None]] | None = None

    def calls(self) -> Iterator[Call]:
        """Each tensor op that is needed, producers first, also inside branches and loops.

        What the body of the caller's loop builds goes before that op, whose arguments show the earlier replacements.
        """
        if not self._is_marked:
            self.mark_live(may_read_more=True)
        for op in self._inserting_before(self.body, lambda op: op.call is not None):
            assert op.call is not None
            self._refresh(op.call)
            block = trace.current_block()
            block.origin, block.operands = op.call.origin, op.call.arguments
            yield op.call

    @property
    def node_names(self) -> tuple[str, ...]:
        """Of the model's nodes that the op in hand comes from."""
        return places(self.location)

    def nodes(self) -> Iterator[MatchedNode]:
        """The model's own nodes, producers first, but not those in branches and loops, nor the kept ones.

        They do not show what passes have replaced, so this is for a target's first pass.
        """
        frame, shared = trace.frame(), Block(None, None)
        starts = {id(op.anchor): op for op in reversed(self.body.ops)}
        inserted: dict[Op, list[Op]] = {}
        try:
            for anchor, node in self.model_nodes():
                if id(anchor) in starts:
                    self.location = anchor.location
                    frame.block = scratch = Block(shared, anchor.location)
                    scratch.built = shared.built
                    scratch.origin = trace.Origin(node.op, node.inputs, node.results)
                    inserted[starts[id(anchor)]] = scratch.ops
                    yield node
        finally:
            frame.block = None
            _insert(self.body, inserted)

    def credit(self, locations: Sequence[Any]) -> None:
        """What is built for the op in hand computes the ops at these locations, and is traced to all their nodes."""
        trace.current_block().location = ir.Location.fused(list(locations))

    def refuse(self, reason: str) -> None:
        """Block the node in hand, or that of the op in hand, and go on."""
        self.refusals.append((self.location, reason))

    def replace(self, call: Call | MatchedNode, results: Tensor | Sequence[Tensor]) -> None:
        """Give the users of the op in hand these results, which must not be computed from its own."""
        for old, new in zip(call.results, [results] if isinstance(results, Tensor) else results, strict=True):
            if (old.rank, old.dtype.storage) != (new.rank, new.dtype.storage):
                raise ValueError(f"{new} cannot replace {old}")
            value = old.value.replacement = layout.cast_value(new.value, old.value.type)
            value.is_measured |= old.value.is_measured
            self._replacements[old.value] = new.held_in(value)
        self.is_changed, self._is_marked = True, False

    def expand(self, calls: Collection[Call]) -> None:
        """Build those of these ops that are nodes left to stock by their rules instead."""
        for call in self.calls() if calls else ():
            if call.build_node and call in calls:
                self.replace(call, call.build_node(call.arguments, True))

    def users(self, x: Tensor) -> Sequence[Call | None]:
        """As `calls` last found them. None stands for any user that is no tensor op, such as the function's caller."""
        if self._users is None:
            self._users = defaultdict(list)
            for value in self.outputs:
                self._users[value.final].append(None)
            for op in walk(self.body.ops):
                if op.live and op.name not in (_LIST, _SIZE):
                    for value in _unpacked(op.operands):
                        self._users[value].append(op.call)
        value = x.value.final
        return [*self._users.get(value, ()), *[None] * value.is_measured]

    def upstream(self, tensors: Iterable[Tensor]) -> set[Call]:
        """All the ops that these tensors' elements are computed by."""
        pending, seen = [x.value for x in tensors], set()
        while pending:
            op = pending.pop().final.op
            if op is not None and op not in seen and op.name != _SIZE:
                seen.add(op)
                pending += [*op.operands, *(x for each in op.regions for x in each.ops[-1].operands)]
        return {op.call for op in seen if op.call}

    # The rest is for the engine.

    def append(self, ops: Iterable[Op], anchor: Any) -> None:
        for op in ops:
            op.anchor = anchor
            self.body.ops.append(op)

    def mark_live(self, reads_sizes: bool = True, may_read_more: bool = False) -> None:
        """Without `reads_sizes`, a tensor is not needed for a size that a formula gives too.

        While passes `may_read_more` sizes, each tensor that a formula names is needed.
        """
        self._users, self._is_marked = None, may_read_more
        pending = [value.final.op for value in self.outputs] + _effects(self.body)
        for each in walk(self.body.ops):
            each.live = False
            if may_read_more:
                pending += [value.final.op for value in each.results if value.is_measured]
        while pending:
            op = pending.pop()
            if op is not None and not op.live:
                op.live = True
                if reads_sizes or op.size is None:
                    pending += [operand.final.op for operand in op.operands]
                for region in op.regions:
                    pending += _effects(region)

    def release_replaced(self) -> None:
        """An op that was fused away must not be computed just to read its size."""

        def holds_on(op: Op) -> bool:
            maker = op.operands[0].final.op if op.size is not None else None
            return maker is not None and not maker.live

        if self.is_changed:
            self.mark_live(reads_sizes=False)
            for op in self._inserting_before(self.body, holds_on):
                op.results[0].replacement = aten.operand(op.size)

    def _refresh(self, call: Call) -> None:
        def current(x: Tensor) -> Tensor:
            new = x
            while new.value in self._replacements:
                new = self._replacements[new.value]
            return x if new is x else new.relabel(x.shape, x.dtype)

        if self._replacements and any(x.value.replacement for x in call.tensors):
            call.arguments = call.mapped(current)

    def _inserting_before(
        self, block: Block, is_wanted: Callable[[Op], bool], outer: Block | None = None
    ) -> Iterator[Op]:
        """What was built for one op serves the later ones of its region too."""
        frame, inserted = trace.frame(), {}
        scopes: dict[Hashable, Block] = defaultdict(lambda: Block(outer, None))
        try:
            for op in block.ops:
                if not op.live or not (op.regions or is_wanted(op)):
                    continue
                place = block, op.anchor and op.anchor.block
                for region in op.regions:
                    yield from self._inserting_before(region, is_wanted, scopes[place])
                if is_wanted(op):
                    self.location, self.region = op.location, place
                    frame.block = scratch = Block(outer, op.location)
                    inserted[op], scratch.built = scratch.ops, scopes[place].built
                    yield op
        finally:
            frame.block = None
            _insert(block, inserted)


def _insert(block: Block, inserted: dict[Op, list[Op]]) -> None:
    """Each list goes before its op."""
    if any(inserted.values()):
        for op, ops in inserted.items():
            for new in ops:
                new.anchor = op.anchor
        block.ops = [each for op in block.ops for each in (*inserted.get(op, ()), op)]


def _effects(block: Block) -> list[Op | None]:
    return [op for op in block.ops if not op.results]


def _unpacked(operands: Iterable[Value]) -> Iterator[Value]:
    for value in operands:
        if value.op is not None and value.op.name == _LIST:
            yield from _unpacked(value.op.operands)
        else:
            yield value.final
