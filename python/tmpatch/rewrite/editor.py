"""The only code that changes a function: it replaces ops, corrects types, and removes what fell out of use."""

from __future__ import annotations

from typing import Any

from torch_mlir import ir, rewrite

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder import aten, creation, layout
from tmpatch.graph.builder.either import Either, settled
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.emit import Emitter
from tmpatch.graph.node import Node, is_returned
from tmpatch.graph.trace import Value
from tmpatch.rewrite.dispatch import Outcome, held_by
from tmpatch.rewrite.operators import tensor_of, true_type, true_value
from tmpatch.rewrite.reading import FunctionReader, Untyped, onnx_name

_RETURN = "func.return"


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
        self._created: set[ir.Value] = set()
        self._released: list[ir.Value] = []
        self.changed = False

    def replace(
        self, op: ir.Operation, node: Node, outcome: Outcome, rewriter: rewrite.PatternRewriter
    ) -> None:
        """Everything that can fail comes before the first change."""
        block = outcome.block
        assert block is not None and outcome.results is not None
        old = list(op.results)
        self._check_declared(op, node, outcome.results)
        with trace.resume(block):
            results = [
                self._agreed(
                    settled(x, declared) if isinstance(x, Either) and _needs_one_rank(result) else x, declared
                )
                for result, x, declared in zip(old, outcome.results, node.outputs)
            ]
            values = [self._standing_for(result, x) for result, x in zip(old, results)]
            parts = [[part.value for part in _parts(x)] for x in results]
        used = [any(True for _ in result.uses) for result in old]
        needed = [v for value, own, is_used in zip(values, parts, used) if is_used for v in (value, *own)]
        self._emitter.emit(block, needed, rewriter.ip)
        self._created.update(value.mlir for made in block.ops if made.live for value in made.results)
        self._released += [*op.operands, *(value.mlir for value in needed)]
        if len(op.regions):
            self._release_captured(op)
        for result, declared, x, value, own, is_used in zip(old, node.outputs, results, values, parts, used):
            if is_used:
                if value.mlir not in self._reader.facts:
                    held = [held_by(v, part, block, part.is_literal) for v, part in zip(own, _parts(x))]
                    self._reader.facts[value.mlir] = (
                        x.with_parts(held) if isinstance(x, Composite) else held[0]
                    )
                self._move_uses(result, declared, value, rewriter.ip)
        rewriter.erase_op(op)
        self.changed = True

    def keep(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        """Leave the op, and learn what can be learnt about its results."""
        facts = self._reader.facts
        if outcome.results is None or outcome.block is None:
            for result, declared in zip(op.results, self._reader.fallback_types(node)):
                value = Value(declared.text, mlir=result)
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
            value = Value("", mlir=result)
            shape = aten.fresh_shape(
                value, [None if n is None or outcome.block.owns(n) else n for n in sizes]
            )
            value.type = true_type(shape, x.dtype)
            if x.dtype.is_narrow:
                facts[result] = tensor_of(value, parse_type(value.type), shape)
            else:
                facts[result] = x.rebind(value, shape, outcome.block, not node.inputs)
            if value.type != declared.text:
                self._retype(op, result, declared, value)

    def check_before(self, op: ir.Operation, block: trace.Block) -> None:
        """Emit the run-time checks in the trace of an op that stays."""
        self._emitter.emit(block, [], ir.InsertionPoint(op))
        self.changed = True

    def finish(self) -> None:
        if self.changed:
            self._erase_unused()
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
            # Only holds the value's place until its users are rewritten in turn.
            return aten.scalar_op("prim.ListConstruct", *x.parts, type="!torch.list<vtensor>")
        if x is None:
            return aten.operand(None)
        value = true_value(creation.unfoldable(x) if x.dtype.is_unsigned and is_returned(result) else x)
        if crosses or (value.op is None and not _same_fact(self._reader.facts.get(value.mlir), x)):
            # Facts are kept by value, so this result needs a value of its own.
            return trace.record("torch.tensor_static_info_cast", [value], [value.type])[0]
        return value

    def _move_uses(self, result: ir.Value, declared: Declared, value: Value, at: ir.InsertionPoint) -> None:
        """ONNX ops take any type. Other users keep the type they had, unless that was false."""
        foreign = self._foreign_uses(result, declared, value)
        result.replace_all_uses_with(value.mlir)
        self._cast_for(foreign, value.mlir, declared, at)

    def _retype(self, op: ir.Operation, result: ir.Value, declared: Declared, value: Value) -> None:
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

    def _release_captured(self, op: ir.Operation) -> None:
        """Note the outer values that the op's graphs use."""
        inner: set[ir.Value] = set()
        used: list[ir.Value] = []

        def note(nested: ir.Operation) -> ir.WalkResult:
            inner.update(nested.results)
            inner.update(a for region in nested.regions for block in region.blocks for a in block.arguments)
            used.extend(nested.operands)
            return ir.WalkResult.ADVANCE

        op.walk(note)
        self._released += [value for value in used if value not in inner]

    def _erase_unused(self) -> None:
        """Goes by values, which hash by address: even hashing an erased op is a segfault."""
        pending = self._released
        erased: set[ir.Value] = set()
        while pending:
            value = pending.pop()
            if value in erased or not isinstance(value, ir.OpResult):
                continue
            op = value.owner.operation
            if any(True for result in op.results for _ in result.uses) or len(op.regions):
                continue
            if value in self._created or op.name == "torch.constant.none" or onnx_name(op) is not None:
                pending += op.operands
                erased.update(op.results)
                op.erase()

    def _update_signature(self) -> None:
        for block in self._function.regions[0].blocks:
            ending = block.operations[len(block.operations) - 1].operation
            if ending.name == _RETURN:
                inputs = self._function.attributes["function_type"].value.inputs
                signature = ir.FunctionType.get(inputs, [value.type for value in ending.operands])
                self._function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _needs_one_rank(result: ir.Value) -> bool:
    return any(onnx_name(use.owner.operation) is None for use in result.uses)


def _parts(x: Any) -> list[Tensor]:
    return [] if x is None else list(x.parts) if isinstance(x, Composite) else [x]


def _same_fact(known: Any, x: Tensor) -> bool:
    return isinstance(known, Tensor) and known.dtype is x.dtype


def _is_true(declared: Declared, x: Tensor) -> bool:
    """Stock's importer writes `[]` for an unknown rank, so a declared type can be false."""
    return declared.rank == x.rank and all(
        old is None or isinstance(new, Dim) or old == new for old, new in zip(declared.shape or (), x.shape)
    )
