"""Between a function in the module and its graph. Types are corrected at once; ops change only at the end."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from torch_mlir import ir

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder import aten, creation, layout
from tmpatch.graph.builder.call import Call
from tmpatch.graph.builder.either import Either, settled
from tmpatch.graph.builder.tape import is_differentiated
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.emit import Emitter, walk
from tmpatch.graph.function import Function
from tmpatch.graph.node import Node, identity, is_returned, onnx_name
from tmpatch.graph.trace import Value
from tmpatch.rewrite.dispatch import Outcome, held_by
from tmpatch.rewrite.operators import tensor_of, true_type, true_value
from tmpatch.rewrite.reading import FunctionReader, Untyped

_RETURN = "func.return"
_STAYING = "a node that stays"


class Editor:
    """With `types_are_hints`, what rules infer replaces what is declared; otherwise the two must agree."""

    def __init__(
        self,
        function: ir.Operation,
        reader: FunctionReader,
        emitter: Emitter,
        types_are_hints: bool,
        refine: bool,
    ) -> None:
        self._function, self._reader, self._emitter = function, reader, emitter
        self._types_are_hints, self._refine = types_are_hints, refine or types_are_hints
        self.graph = Function()
        # Each node in the order of the walk, with the op that stands for it in the graph if it stays.
        self._nodes: dict[Hashable, tuple[ir.Operation, trace.Op | None]] = {}
        self.changed = False

    def replace(self, op: ir.Operation, node: Node, outcome: Outcome) -> list[Any]:
        """Returns what later nodes know of the results. Everything that can fail comes before the first change."""
        block = outcome.block
        assert block is not None and outcome.results is not None
        old = list(op.results)
        self._check_declared(op, node, outcome.results)
        if any(is_differentiated(x) and _has_foreign_user(result) for result, x in zip(old, outcome.results)):
            raise Unsupported(
                "a gradient cannot follow its result into ops that were rewritten by an earlier run"
            )
        with trace.resume(block):
            results = [
                self._agreed(
                    settled(x, declared) if isinstance(x, Either) and _needs_one_rank(result) else x, declared
                )
                for result, x, declared in zip(old, outcome.results, node.outputs)
            ]
            values = [self._standing_for(result, x) for result, x in zip(old, results)]
            parts = [[part.value for part in _parts(x)] for x in results]
        needed = [
            v for result, value, own in zip(old, values, parts) if _is_used(result) for v in (value, *own)
        ]
        self._emitter.require_emittable(block, needed)

        self.graph.append(block.ops, op)
        self._nodes[identity(op)] = op, None
        for result, declared, x, value, own in zip(old, node.outputs, results, values, parts):
            held = [held_by(v, part, block, part.is_literal) for v, part in zip(own, _parts(x))]
            self._reader.facts[result] = (
                x.with_parts(held) if isinstance(x, Composite) else next(iter(held), None)
            )
            self._reader.values[result] = value
            if isinstance(x, Tensor) and value.type != declared.text:
                self._retype(op, result, declared, value)
        self.changed = True
        self.graph.is_changed |= outcome.fusion is not None
        return [self._reader.facts[result] for result in old]

    def keep(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        """Leave the op, and learn what can be learnt about its results."""
        facts = self._reader.facts
        if outcome.results is None or outcome.block is None:
            for result, declared in zip(op.results, self._reader.fallback_types(node)):
                value = self._reader.values[result] = Value(declared.text, mlir=result)
                facts[result] = tensor_of(value, declared) if declared.is_complete else Untyped(None)
            return
        self._check_declared(op, node, outcome.results)
        shapes = [
            self._sizes(x, d) if isinstance(x, Tensor) else None
            for x, d in zip(outcome.results, node.outputs)
        ]
        for result, declared, x, sizes in zip(op.results, node.outputs, outcome.results, shapes):
            if sizes is None or x.dtype.mlir is None:
                facts[result] = x if x is None else Untyped(None)
                continue
            if not self._refine and _is_true(declared, x):
                sizes = [
                    None if old is None and isinstance(new, int) else new
                    for old, new in zip(declared.shape or (), sizes)
                ]
            value = self._reader.values[result] = Value("", mlir=result)
            shape = aten.fresh_shape(
                value, [None if n is None or outcome.block.owns(n) else n for n in sizes]
            )
            value.type = true_type(shape, x.dtype)
            if x.dtype.is_narrow:
                facts[result] = tensor_of(value, parse_type(value.type), shape).with_history(x.history)
            else:
                facts[result] = x.rebind(value, shape, outcome.block, not node.inputs)
            if value.type != declared.text:
                self._retype(op, result, declared, value)

    def add_staying(self, op: ir.Operation, call: Call | None, is_typed: bool = True) -> None:
        """Put an op that stays into the graph. One that no rule has typed is never removed."""
        values = self._reader.values
        operands = [values[each] for each in op.operands if each in values]
        staying = trace.Op(_STAYING, operands, (), None, (), op.location)
        self._nodes[identity(op)] = op, staying
        staying.call = call
        if is_typed and not len(op.regions) and any(map(_is_used, op.results)):
            staying.results = [values[each] for each in op.results if each in values]
            for value in staying.results:
                value.op = staying
        self.graph.append([staying], op)

    def add_checks(self, op: ir.Operation, block: trace.Block) -> None:
        """Of the trace of an op that stays, only the run-time checks are used."""
        self._emitter.require_emittable(block, [])
        self.graph.append(block.ops, op)
        self.changed = True

    def add_at_start(self, ops: list[trace.Op]) -> None:
        self.graph.body.ops[:0] = ops
        self.changed |= bool(ops)

    def visited(self) -> list[ir.Operation]:
        return [op for op, _ in self._nodes.values()]

    def find_outputs(self) -> None:
        """Call it after the last node."""
        nodes, values = self._nodes, self._reader.values

        def note(op: ir.Operation) -> ir.WalkResult:
            node = nodes.get(identity(op))
            if node is None:
                self.graph.outputs += [values[each] for each in op.operands if each in values]
            return ir.WalkResult.SKIP if node and node[1] is None else ir.WalkResult.ADVANCE

        self._function.walk(note, ir.WalkOrder.PRE_ORDER)

    def emit(self, definitions: Mapping[str, trace.Op]) -> None:
        """Create the graph's ops: all of them or, if one raises, none."""
        self.changed |= self.graph.is_changed
        if not self.changed:
            return
        self.graph.release_replaced()
        self.graph.mark_live()
        anchor, at = None, ir.InsertionPoint.at_block_begin(self._function.regions[0].blocks[0])
        created = []
        try:
            for symbol, definition in definitions.items():
                if symbol not in ir.SymbolTable(self._function.parent):
                    for op in walk([definition]):
                        op.live = True
                    created.append(self._emitter.emit(definition, ir.InsertionPoint(self._function)))
            for op in self.graph.body.ops:
                if op.live and op.name != _STAYING:
                    if op.anchor is not anchor:
                        anchor, at = op.anchor, ir.InsertionPoint(op.anchor)
                    self.graph.location = op.location
                    created.append(self._emitter.emit(op, at))
        except BaseException:
            for made in reversed(created):
                made.erase()
            raise

    def erase_replaced(self) -> None:
        """After this, no node may be touched: even hashing an erased op is a segfault."""
        if not self.changed:
            return
        values, nodes, absent = self._reader.values, list(self._nodes.values()), set[ir.Value]()
        self._nodes.clear()
        for op, staying in reversed(nodes):
            if staying is None or not staying.live:
                for result in op.results:
                    if _is_used(result):
                        result.replace_all_uses_with(values[result].final.mlir)
                absent.update(
                    each for each in op.operands if not self._reader.declared(each) and each not in values
                )
                op.erase()
        for none in absent:
            if (
                isinstance(none, ir.OpResult)
                and not _is_used(none)
                and none.owner.name == "torch.constant.none"
            ):
                none.owner.erase()
        self._update_signature()

    def _check_declared(self, op: ir.Operation, node: Node, results: list[Any]) -> None:
        """A hint may be stale. The element type of a graph's output is a promise to its caller."""
        for position, (x, declared) in enumerate(zip(results, node.outputs)):
            if not isinstance(x, Tensor) or not declared.is_tensor:
                continue
            if declared.dtype not in (None, x.dtype):
                if not self._types_are_hints or is_returned(op.results[position]):
                    raise InvalidModel(f"its result is {x}, but is declared as {declared.dtype}")
                stated = str(declared.dtype)
            elif self._types_are_hints and declared.shape is not None and not _is_true(declared, x):
                stated = f"[{','.join('?' if size is None else str(size) for size in declared.shape)}]"
            else:
                continue
            trace.frame().engine.warn(f"its result is {x}, so its declaration as {stated} is ignored", node)

    def _sizes(self, x: Tensor, declared: Declared) -> list[Size | None]:
        """The inferred shape, with the sizes that only the declared type knows."""
        if self._types_are_hints or not declared.is_tensor or not declared.shape:
            return list(x.shape)
        if not _is_true(declared, x):
            raise InvalidModel(f"its result is {x}, but is declared as {declared.text}")
        return [new if old is None else old for old, new in zip(declared.shape, x.shape)]

    def _agreed(self, x: Any, declared: Declared) -> Any:
        return layout.with_shape(x, self._sizes(x, declared)) if isinstance(x, Tensor) else x  # type: ignore[arg-type]

    def _standing_for(self, result: ir.Value, x: Any) -> Value:
        crosses = isinstance(x, Composite) or (x is not None and x.dtype.mlir is None)
        if crosses and is_returned(result):
            raise Unsupported(f"its result is a graph output, and a compiled function cannot return {x}")
        if isinstance(x, Composite):
            # It is emitted only for a user that is not rewritten.
            return aten.scalar_op("prim.ListConstruct", *x.parts, type="!torch.list<vtensor>")
        if x is None:
            return aten.operand(None)
        return true_value(creation.unfoldable(x) if x.dtype.is_unsigned and is_returned(result) else x)

    def _retype(self, op: ir.Operation, result: ir.Value, declared: Declared, value: Value) -> None:
        """ONNX ops take any type. Other users keep the type they had, unless that was false."""
        foreign = self._foreign_uses(result, declared, value)
        result.set_type(self._emitter.type(value.type))
        self._cast_for(foreign, result, declared, ir.InsertionPoint.after(op) if foreign else None)
        self.changed = True

    def _foreign_uses(
        self, result: ir.Value, declared: Declared, value: Value
    ) -> list[tuple[ir.Operation, int]]:
        if self._types_are_hints or value.type == declared.text or not declared.is_tensor:
            return []
        uses = [(use.owner.operation, use.operand_number) for use in result.uses]
        uses = [(owner, index) for owner, index in uses if onnx_name(owner) is None]
        if declared.is_complete and declared.rank == parse_type(value.type).rank:
            return uses
        return [use for use in uses if not declared.is_complete and "torch.aten" in use[0].name]

    def _cast_for(self, uses: list[tuple[ir.Operation, int]], value: ir.Value, to: Declared, at: Any) -> None:
        if uses:
            types = [self._emitter.type(to.text)]
            cast = ir.Operation.create(
                "torch.tensor_static_info_cast", types, [value], loc=value.location, ip=at
            )
            for owner, index in uses:
                owner.operands[index] = cast.result

    def _update_signature(self) -> None:
        for block in self._function.regions[0].blocks:
            ending = block.operations[len(block.operations) - 1].operation
            if ending.name == _RETURN:
                inputs = self._function.attributes["function_type"].value.inputs
                signature = ir.FunctionType.get(inputs, [value.type for value in ending.operands])
                self._function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _needs_one_rank(result: ir.Value) -> bool:
    return any(onnx_name(use.owner.operation) is None for use in result.uses)


def _has_foreign_user(result: ir.Value) -> bool:
    users = (use.owner.operation for use in result.uses)
    return any(len(user.results) and onnx_name(user) is None for user in users)


def _parts(x: Any) -> list[Tensor]:
    return [] if x is None else list(x.parts) if isinstance(x, Composite) else [x]


def _is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def _is_true(declared: Declared, x: Tensor) -> bool:
    """Stock's importer writes `[]` for an unknown rank, so a declared type can be false."""
    return declared.rank == x.rank and all(
        old is None or isinstance(new, Dim) or old == new for old, new in zip(declared.shape or (), x.shape)
    )
