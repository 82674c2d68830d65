"""Stock computes sizes and scalars in the dialects arith, tensor and shape. Here StableHLO computes them.

Only such ops are used as `stablehlo-refine-shapes` folds, once it knows the inputs' shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from torch_mlir import ir

from tmpatch.backends.mlir.editing import dense, element_dtype, elements_of, insert, replace_op
from tmpatch.backends.mlir.pipeline import all_ops, find_ops, functions
from tmpatch.graph.dtype import DType

Scalar: TypeAlias = "int | float | ir.Value"
"""A number, or a tensor of rank 0."""

_ARITHMETIC = {
    **{"addi": "add", "subi": "subtract", "muli": "multiply", "divsi": "divide", "remsi": "remainder"},
    **{"addf": "add", "subf": "subtract", "mulf": "multiply", "divf": "divide", "negf": "negate"},
    **{"minsi": "minimum", "maxsi": "maximum", "andi": "and", "ori": "or", "xori": "xor"},
}
_CONVERSIONS = ("index_cast", "extui", "extsi", "trunci", "sitofp", "uitofp", "fptosi", "extf", "truncf")
# By the number of arith.cmpi's predicate. Sizes are not negative, so the unsigned ones are alike.
_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE")
_MOST_SCALARS = 16


def compute_sizes_in_stablehlo(module: ir.Module) -> None:
    for op in find_ops(module, "shape.assuming"):
        *body, end = (each.operation for each in op.regions[0].blocks[0].operations)
        for each in body:
            each.move_before(op)
        replace_op(op, *end.operands)
    for function in functions(module):
        _Sizes().visit_regions(function)
    for op in find_ops(module, "stablehlo.dynamic_iota"):
        _count_in_integers(op)
    for op in reversed(all_ops(module)):
        is_unused = len(op.results) and not any(True for x in op.results for _ in x.uses)
        if is_unused and not len(op.regions):
            op.erase()


def _count_in_integers(iota: ir.Operation) -> None:
    """Stock divides a range's length by its step in float64, and rounds up."""
    x = iota.operands[0]
    for name in ("reshape", "convert", "ceil", "divide"):
        if not isinstance(x, ir.OpResult) or x.owner.name != f"stablehlo.{name}":
            return
        last, x = x.owner, x.owner.operands[0]
    length, step = (each.owner.operands[0] for each in last.operands)
    one = insert(iota, "stablehlo.constant", [], step.type, value=dense(np.array(1), step.type))
    for name, operand in (("add", step), ("subtract", one), ("divide", step)):
        length = insert(iota, f"stablehlo.{name}", [length, operand], step.type)
    iota.operands[0] = insert(iota, "stablehlo.reshape", [length], iota.operands[0].type)


class _Sizes:
    """Follows each foreign value as a list of scalars, and builds a tensor of those where StableHLO reads it."""

    def __init__(self) -> None:
        self._scalars: dict[ir.Value, list[Scalar]] = {}
        self._built: dict[Hashable, ir.Value] = {}
        self._op: ir.Operation = None

    def visit_regions(self, parent: ir.Operation) -> None:
        outside = self._built
        for region in parent.regions:
            self._built = dict(outside)
            for op in [each.operation for each in region.blocks[0].operations]:
                self.visit_regions(op)
                self._visit(op)
        self._built = outside

    def _visit(self, op: ir.Operation) -> None:
        self._op = op
        dialect, _, name = op.name.partition(".")
        if dialect in ("arith", "tensor", "shape"):
            if op.name == "tensor.cast" and op.operands[0] not in self._scalars:
                replace_op(op, insert(op, "stablehlo.convert", op.operands, op.result.type))
            elif (scalars := self._follow(name, op)) is not None:
                self._scalars[op.result] = scalars
        elif op.name == "stablehlo.convert" and op.operands[0].type == op.result.type:
            replace_op(op, op.operands[0])
        elif op.name == "stablehlo.convert" and op.operands[0] in self._scalars:
            # Straight to the type that is wanted: stock holds every number in float64.
            replace_op(op, self._tensor(self._scalars[op.operands[0]], op.result.type))
        elif op.name == "stablehlo.reshape" and op.operands[0] in self._scalars and not op.result.type.rank:
            self._scalars[op.result] = self._scalars[op.operands[0]]
        else:
            for place, x in enumerate(op.operands):
                if x in self._scalars:
                    op.operands[place] = self._tensor(self._scalars[x], x.type)

    def _follow(self, name: str, op: ir.Operation) -> list[Scalar] | None:
        if name in ("constant", "const_shape"):
            value = op.attributes["value" if name == "constant" else "shape"]
            if not isinstance(value.type, ir.RankedTensorType):
                return [value.value]
            is_short = np.prod(value.type.shape) <= _MOST_SCALARS
            return _listed(value) if is_short and 0 not in op.result.type.shape else None
        if name == "shape_of":
            return [self._size(op.operands[0], axis) for axis in range(op.operands[0].type.rank)]
        if name == "dim":
            (axis,) = self._scalars[op.operands[1]]
            return [self._size(op.operands[0], int(axis))]
        if (
            name == "extract"
            and op.operands[0] not in self._scalars
            and set(op.operands[0].type.shape) <= {1}
        ):
            return [self._build("reshape", [op.operands[0]], _scalar_type(op.result.type))]
        if not all(x in self._scalars for x in op.operands):
            return None
        operands = [self._scalars[x] for x in op.operands]
        if name in ("from_elements", "cast", "to_extent_tensor"):
            return [scalar for each in operands for scalar in each]
        if name == "extract":
            return [operands[0][int(operands[1][0]) if operands[1:] else 0]]
        if name == "broadcast":
            rank = max(map(len, operands))
            padded = [[1] * (rank - len(shape)) + shape for shape in operands]
            return [functools.reduce(self._broadcast, sizes) for sizes in zip(*padded)]
        if name == "num_elements":
            return [functools.reduce(functools.partial(self._integer, "multiply"), operands[0], 1)]
        if name not in (*_ARITHMETIC, *_CONVERSIONS, "cmpi", "select", "floordivsi", "ceildivsi"):
            return None
        return [self._computed(name, op, scalars) for scalars in zip(*operands)]

    def _computed(self, name: str, op: ir.Operation, scalars: Sequence[Scalar]) -> Scalar:
        type = _scalar_type(op.result.type)
        if name in _CONVERSIONS:
            return self._value(scalars[0], type) if isinstance(scalars[0], ir.Value) else scalars[0]
        values = [self._value(x, _scalar_type(like.type)) for x, like in zip(scalars, op.operands)]
        if name == "cmpi":
            return self._compare(_DIRECTIONS[op.attributes["predicate"].value], *values)
        if name in ("floordivsi", "ceildivsi"):
            a, b = values
            rest = self._integer(
                "multiply", self._integer("remainder", a, b), self._build("sign", [b], b.type)
            )
            direction, step = ("LT", -1) if name == "floordivsi" else ("GT", 1)
            return self._integer(
                "add", self._integer("divide", a, b), self._where(direction, rest, 0, step, 0)
            )
        return self._build(_ARITHMETIC.get(name, name), values, type)

    def _size(self, x: ir.Value, axis: int) -> Scalar:
        if not x.type.is_dynamic_dim(axis):
            return int(x.type.shape[axis])
        size = self._build("get_dimension_size", [x], ir.Type.parse("tensor<i32>"), dimension=f"{axis} : i64")
        return self._value(size, _size_type())

    def _broadcast(self, a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, int) or isinstance(b, int):
            known, other = (a, b) if isinstance(a, int) else (b, a)
            return other if known == 1 else known
        return a if a == b else self._where("EQ", a, 1, b, a)

    def _integer(self, name: str, *scalars: Scalar) -> ir.Value:
        return self._build(name, [self._value(x, _size_type()) for x in scalars], _size_type())

    def _where(self, direction: str, *scalars: Scalar) -> ir.Value:
        a, b, then, otherwise = (self._value(x, _size_type()) for x in scalars)
        return self._build("select", [self._compare(direction, a, b), then, otherwise], _size_type())

    def _compare(self, direction: str, a: ir.Value, b: ir.Value) -> ir.Value:
        attribute = f"#stablehlo<comparison_direction {direction}>"
        return self._build("compare", [a, b], ir.Type.parse("tensor<i1>"), comparison_direction=attribute)

    def _value(self, x: Scalar, type: ir.Type) -> ir.Value:
        if not isinstance(x, ir.Value):
            return self._tensor([x], type)
        return x if x.type == type else self._build("convert", [x], type)

    def _tensor(self, scalars: Sequence[Scalar], like: ir.Type) -> ir.Value:
        element = ir.IntegerType.get_signless(64) if str(like.element_type) == "index" else like.element_type
        type = ir.RankedTensorType.get(like.shape if like.has_static_shape else [len(scalars)], element)
        if not any(isinstance(x, ir.Value) for x in scalars):
            with np.errstate(over="ignore"):
                return self._build("constant", [], type, value=dense(np.array(scalars), type))
        values = [self._value(x, ir.RankedTensorType.get([], element)) for x in scalars]
        if len(values) == 1:
            return self._build("reshape", values, type)
        parts = [self._build("reshape", [x], ir.RankedTensorType.get([1], element)) for x in values]
        return self._build("concatenate", parts, type, dimension="0 : i64")

    def _build(self, name: str, operands: Sequence[ir.Value], type: ir.Type, **attributes: Any) -> ir.Value:
        key = (name, *operands, type, *attributes.values())
        if key not in self._built:
            self._built[key] = insert(self._op, f"stablehlo.{name}", operands, type, **attributes)
        return self._built[key]


def _listed(attribute: ir.Attribute) -> list[Scalar]:
    is_index = str(attribute.type.element_type) == "index"
    return list(attribute) if is_index else elements_of(attribute).reshape(-1).tolist()


def _size_type() -> ir.Type:
    return ir.Type.parse("tensor<i64>")


def _scalar_type(type: ir.Type) -> ir.Type:
    dtype: DType = element_dtype(type)
    return ir.Type.parse(f"tensor<{str(dtype.mlir).removeprefix('s')}>")
