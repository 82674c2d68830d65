"""The op of a loop that runs until its condition is false.

Where a jump passes both 32 and 64 bits, IREE's VM can overwrite one with the other, and the loop ends too soon.
`prim.Loop` always passes a bool. So the `iree` target, which need not keep to the torch dialect, passes an integer.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tmpatch.builder import aten
from tmpatch.ir import trace
from tmpatch.ir.dtype import I64
from tmpatch.ir.spelling import spellable
from tmpatch.ir.trace import Value
from tmpatch_passes.targets.iree.target import iree

_TENSOR = re.compile(r"!torch\.vtensor<\[(?P<sizes>.*)\],[su]?(?P<element>.*)>")


@spellable
def while_op(
    enter: Value, start: Sequence[Value], arguments: Sequence[Value], step: Callable[[], list[Value]]
) -> list[Value]:
    """`step` reads the state from `arguments`. It and the loop give the condition, as 0 or 1, and then the state."""
    with trace.scope() as body:
        body.arguments = [Value(aten.INT), Value(aten.BOOL), *arguments]
        number, *following = step()
        again = aten.scalar_op("Bool.int", number, type=aten.BOOL)
        trace.record("torch.prim.Loop.condition", [again, again, *following])
    operands = [aten.operand(int(I64.highest)), enter, enter, *start]
    types = [value.type for value in body.arguments[1:]]
    going, *last = trace.record("torch.prim.Loop", operands, types, regions=[body])
    return [aten.scalar_op("Int.bool", going), *last]


@iree.spells(while_op)
def while_with_an_integer(
    enter: Value, start: Sequence[Value], arguments: Sequence[Value], step: Callable[[], list[Value]]
) -> list[Value]:
    operands = list(map(_to_builtin, [aten.scalar_op("Int.bool", enter), *start]))
    types = [value.type for value in operands]
    with trace.scope() as test:
        test.arguments = list(map(Value, types))
        again = aten.scalar_op("Bool.int", _from_builtin(test.arguments[0], Value(aten.INT)), type=aten.BOOL)
        trace.record("scf.condition", [*trace.record("torch_c.to_i1", [again], ["i1"]), *test.arguments])
    with trace.scope() as body:
        body.arguments = list(map(Value, types))
        for given, argument in zip(body.arguments[1:], arguments):
            _from_builtin(given, argument)
        trace.record("scf.yield", list(map(_to_builtin, step())))
    results = trace.record("scf.while", operands, types, regions=[test, body])
    return [_from_builtin(x, Value(like.type)) for x, like in zip(results, [Value(aten.INT), *start])]


def _to_builtin(value: Value) -> Value:
    tensor = _TENSOR.fullmatch(value.type)
    if tensor is None:
        return trace.record("torch_c.to_i64", [value], ["i64"])[0]
    parts = [*filter(None, tensor["sizes"].split(",")), tensor["element"]]
    return trace.record("torch_c.to_builtin_tensor", [value], [f"tensor<{'x'.join(parts)}>"])[0]


def _from_builtin(value: Value, result: Value) -> Value:
    """Makes `result`, which may have users already, the result of the conversion."""
    name = "torch_c.from_i64" if result.type == aten.INT else "torch_c.from_builtin_tensor"
    (made,) = trace.record(name, [value], [result.type])
    assert made.op is not None
    made.op.results, result.op = [result], made.op
    return result
