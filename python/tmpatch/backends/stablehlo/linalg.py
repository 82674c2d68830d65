"""What MLIR's own passes lack to take StableHLO back to linalg."""

from __future__ import annotations

from collections.abc import Sequence

from torch_mlir import ir

from tmpatch.backends.mlir.editing import insert, replace_op
from tmpatch.backends.mlir.pipeline import find_ops


def make_loops_structured(module: ir.Module) -> None:
    """Each `stablehlo.while` becomes an `scf.while`."""
    with module.context:
        for op in find_ops(module, "stablehlo.while"):
            loop = _before(op, "scf.while", op.operands, op.results.types, regions=2)
            for old, new in zip(op.regions, loop.regions):
                old.blocks[0].append_to(new)
            test, body = (list(region.blocks[0].operations)[-1].operation for region in loop.regions)
            flag = insert(test, "tensor.extract", test.operands, ir.IntegerType.get_signless(1))
            _before(test, "scf.condition", [flag, *test.block.arguments])
            _before(body, "scf.yield", body.operands)
            test.erase()
            body.erase()
            replace_op(op, *loop.results)


def _before(
    op: ir.Operation, name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type] = (), regions: int = 0
) -> ir.Operation:
    at = ir.InsertionPoint(op)
    return ir.Operation.create(
        name, list(types), list(operands), regions=regions, loc=op.location, ip=at
    ).operation
