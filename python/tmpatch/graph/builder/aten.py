"""Records ops of the torch dialect from Python arguments."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch.errors import InvalidModel
from tmpatch.graph import trace
from tmpatch.graph.builder.call import Call, map_tensors
from tmpatch.graph.builder.tape import blocked, detached, differentiable, with_history
from tmpatch.graph.builder.tensor import Tensor, type_text
from tmpatch.graph.dim import Atom, Dim, Shape, Size, as_axis, bounds, equal, leaf, where
from tmpatch.graph.dtype import DType
from tmpatch.graph.node import name_and_position
from tmpatch.graph.spelling import has_history, respelt, spellable
from tmpatch.graph.trace import Value
from tmpatch.report import printable

INT, BOOL, NONE = "!torch.int", "!torch.bool", "!torch.none"


def aten(name: str, *args: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    """`torch.aten.<name>`, or `torch.<name>` for `prim.` and `prims.` names. Nothing is inferred or checked."""
    if 0 in shape:
        return empty(shape, dtype)  # stock folds and lowers many ops wrongly on empty tensors
    return _one_result(name, args, tuple(shape), dtype)


def _one_result(name: str, args: Sequence[Any], shape: Shape, dtype: DType) -> Tensor:
    if has_history(args):
        return aten_results(name, *args, types=[(shape, dtype)])[0]
    result = respelt(_full_name(name), args, {"shape": shape, "dtype": dtype})
    return plain(name, *args, shape=shape, dtype=dtype) if result is NotImplemented else result


def plain(name: str, *args: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    """As `aten`, but never spelt in another way: for a spelling that needs its own op."""
    return plain_results(name, *args, types=[(shape, dtype)])[0]


@differentiable
def plain_results(name: str, *args: Any, types: Sequence[tuple[Sequence[Size], DType]]) -> list[Tensor]:
    values = _record(name, args, [type_text(shape, dtype) for shape, dtype in types])
    results = [Tensor(tuple(shape), dtype, value) for (shape, dtype), value in zip(types, values)]
    block = trace.current_block()
    op = block.ops[-1]
    op.call = Call(op.name.removeprefix("torch."), map_tensors(Tensor.held, args), results, block.origin)
    return results


def placeholder(name: str, *args: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    """An op that one of the target's passes must replace. Beside tensors, its arguments may be anything."""
    return placeholder_results(name, *args, types=[(shape, dtype)])[0]


@differentiable
def placeholder_results(name: str, *args: Any, types: Sequence[tuple[Sequence[Size], DType]]) -> list[Tensor]:
    block, call = trace.current_block(), Call(name, map_tensors(Tensor.held, args), (), trace.Origin("", ()))
    operands, texts = [x.value for x in call.tensors], [type_text(shape, dtype) for shape, dtype in types]
    values = trace.record(f"{trace.PLACEHOLDER}.{name}", operands, texts)
    call.results = [Tensor(tuple(shape), dtype, value) for (shape, dtype), value in zip(types, values)]
    call.origin, block.ops[-1].call = block.origin, call
    return list(call.results)


def rebuild(
    call: Call, arguments: Sequence[Any], retype: Callable[[DType], DType] = lambda dtype: dtype
) -> list[Tensor]:
    """The same op on other arguments. `retype` gives each result's element type; a node works those out itself."""
    if call.build_node:
        return call.build_node(arguments, False)
    types = [(x.shape, retype(x.dtype)) for x in call.results]
    return plain_results(call.name.removeprefix("aten."), *arguments, types=types)


def aten_results(name: str, *args: Any, types: Sequence[tuple[Sequence[Size], DType]]) -> list[Tensor]:
    """As `aten`, for an op with several results."""
    if has_history(args):
        results = aten_results(name, *map_tensors(detached, args), types=types)
        return blocked(results, with_history(args), f"tmpatch has no derivative of {_full_name(name)[6:]}")
    if len(types) == 1:
        return [_one_result(name, args, tuple(types[0][0]), types[0][1])]
    results = respelt(_full_name(name), args, {"types": types})
    return plain_results(name, *args, types=types) if results is NotImplemented else list(results)


@spellable
def literal(attribute: Any, type: str) -> Value:
    return trace.record("torch.vtensor.literal", (), [type], {"value": attribute})[0]


def from_array(array: np.ndarray, dtype: DType) -> Tensor:
    """A constant. The array is of the type that holds `dtype`."""
    return Tensor(array.shape, dtype, lambda: literal(array, type_text(array.shape, dtype)), array, True)


def lazy_constant(load: Callable[[], np.ndarray], shape: Sequence[Size], dtype: DType) -> Tensor:
    """A constant that is computed only if something reads it, or when the IR is written."""
    return Tensor(tuple(shape), dtype, lambda: literal(load, type_text(shape, dtype)), load, True)


def empty(shape: Sequence[Size], dtype: DType) -> Tensor:
    """The tensor of a shape that has a 0."""
    require_sizes(shape)
    x = from_array(
        np.zeros([1 if isinstance(size, Dim) else size for size in shape], dtype.storage.numpy), dtype
    )
    return (
        x if x.shape == tuple(shape) else _one_result("broadcast_to", (x, list(shape)), tuple(shape), dtype)
    )


def require_sizes(shape: Sequence[Size]) -> None:
    if any(bounds(size)[1] < 0 for size in shape):
        raise InvalidModel(f"the shape {list(shape)} has a negative size")


def scalar_op(name: str, *args: Any, type: str = INT) -> Value:
    return _record(name, args, [type])[0]


@spellable
def require(condition: Size, message: str) -> None:
    """Stop with `message` unless the condition on sizes holds: now if that is known, else at run time."""
    if isinstance(condition, Dim):
        if trace.frame().vocabulary.guards:
            node = next(filter(None, name_and_position(trace.current_block().location)), "")
            assertion(condition, f"node '{printable(node)}': {message}" if node else message)
    elif not condition:
        raise InvalidModel(message)


def assertion(condition: Dim, message: str) -> None:
    """As `require`, but always at run time, and also where the user has turned the guards off."""

    def record() -> Value:
        holds = scalar_op("Bool.int", condition, type=BOOL)
        trace.record("torch.runtime.assert", [holds], [], {"message": string_attribute(message)})
        trace.current_block().ops[-1].condition = condition
        return holds

    trace.once(("assertion", condition), record)


def fresh_shape(value: Value, sizes: Sequence[Size | None]) -> Shape:
    """The shape of `value`, with a new unknown for each None."""
    value.is_measured |= None in sizes
    return tuple(
        leaf("size", (value, axis)) if size is None else as_axis(size) for axis, size in enumerate(sizes)
    )


def string_attribute(text: str) -> str:
    return '"' + "".join(f"\\{byte:02X}" for byte in text.encode(errors="surrogateescape")) + '"'


def float_attribute(number: float, type: str) -> str:
    return f"0x{struct.pack('>d' if type == 'f64' else '>f', number).hex()} : {type}"


def operand(arg: Any) -> Value:
    if isinstance(arg, Tensor):
        return arg.value
    if isinstance(arg, Value):
        return arg
    if isinstance(arg, Dim):
        return trace.once(arg, lambda: _size(arg))
    if isinstance(arg, list | tuple):
        values = [operand(element) for element in arg]
        element = "vtensor" if arg and isinstance(arg[0], Tensor) else values[0].type[7:] if arg else "int"
        key = tuple(values)
        return trace.once(key, lambda: scalar_op("prim.ListConstruct", *key, type=f"!torch.list<{element}>"))
    arg = arg.item() if isinstance(arg, np.generic) else arg
    return trace.once(repr(arg), lambda: _constant(arg))


def _record(name: str, args: Sequence[Any], types: list[str]) -> list[Value]:
    return trace.record(_full_name(name), [operand(arg) for arg in args], types)


def _full_name(name: str) -> str:
    return (
        "torch." if name.startswith(("prim.", "prims.", "tensor_static_info_cast")) else "torch.aten."
    ) + name


def _constant(arg: bool | int | float | str | None) -> Value:
    if arg is None:
        return trace.record("torch.constant.none", (), [NONE])[0]
    if isinstance(arg, bool):
        kind, text = "bool", str(arg).lower()
    elif isinstance(arg, int):
        kind, text = "int", f"{(arg + 2**63) % 2**64 - 2**63} : i64"
    elif isinstance(arg, float):
        kind, text = "float", float_attribute(arg, "f64")
    else:
        kind, text = "str", string_attribute(arg)
    return trace.record(f"torch.constant.{kind}", (), [f"!torch.{kind}"], {"value": text})[0]


def _size(size: Dim) -> Value:
    """Read the size off an operand that has it, or else compute its formula."""
    block: trace.Block | None = trace.current_block()
    while block is not None:
        for x in block.operands:
            if isinstance(x, Tensor) and size in x.shape and not x.dtype.is_narrow:
                value = scalar_op("size.int", x, x.shape.index(size))
                trace.current_block().ops[-1].size = size
                return value
        block = block.parent
    if size.atom:
        return _atom(size.atom)
    total = None
    for monomial, coefficient in size.terms.items():
        factors: list[Size] = [Dim({(atom,): 1}) for atom in monomial]
        term, *others = map(operand, factors if coefficient == 1 and factors else [*factors, coefficient])
        for factor in others:
            term = scalar_op("mul.int", term, factor)
        total = scalar_op("add.int", total, term) if total else term
    assert total is not None
    return total


def _atom(atom: Atom) -> Value:
    if atom.kind in ("item", "sum"):
        return operand(atom.args[0])
    if atom.kind == "where":
        condition, a, b = atom.args
        return scalar_op("add.int", b, scalar_op("mul.int", condition, a - b))
    a, b = atom.args
    if atom.kind == "element":
        return scalar_op("item", a.reshape([a.size])[b : b + 1])
    if atom.kind == "broadcast":
        return operand(where(equal(a, 1), b, a))
    if atom.kind == "less":
        return _test("lt.int", a, b)
    if atom.kind == "equal":
        return _equal(a, b)
    if atom.kind == "floordiv" and isinstance(b, Dim) and b.low <= 0:
        b = scalar_op("add.int", b, _equal(b, 0))  # an empty tensor must not make the processor trap
    names = {"size": "size.int", "floordiv": "floordiv.int", "min": "prim.min.int", "max": "prim.max.int"}
    return scalar_op(names[atom.kind], a, b)


def _test(name: str, a: Size, b: Size) -> Value:
    return scalar_op("Int.bool", scalar_op(name, a, b, type=BOOL))


def _equal(a: Size, b: Size) -> Value:
    """Stock turns `eq.int` of a size and 0 into an assertion that the size is not 0."""
    return scalar_op("mul.int", _test("le.int", a, b), _test("ge.int", a, b))
