"""Recipes, which draw valid models of an op, and the faults that oracles are known to have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

import numpy as np
from onnx import defs

from tmpatch.errors import TmpatchError, describe_exception
from tmpatch.testing.sweep.draw import Draw

Build = Callable[[Draw], object]

GRAPH = "Graph"
"""The name of the recipe that draws whole graphs. It is given a `GraphDraw`."""


@dataclass(frozen=True)
class Recipe:
    ops: tuple[str, ...]
    build: Build
    domain: str = ""
    versions: tuple[int, ...] = ()
    """For a name that onnx has no schema for: a contrib op's versions, or the opsets of a chain of ops."""
    widen: bool = True
    """Whether computing f16 and bf16 in f32, and rounding once, gives the right answer."""
    random: bool = False
    """Whether the op draws random numbers, so that no oracle has its values."""


@dataclass(frozen=True)
class Node:
    """A node, as an oracle fault sees it. An absent operand has no name; a computed one, no array."""

    op: str
    domain: str
    version: int
    operands: Sequence[str]
    inputs: Sequence[np.ndarray | None]
    attributes: dict[str, Any]
    outputs: int


@dataclass(frozen=True)
class OracleFault:
    """`oracle` contradicts the spec on the nodes of `ops` for which `when` holds."""

    oracle: Literal["onnxruntime", "reference"]
    ops: str
    """Names, separated by spaces; with their domain, unless that is the standard one."""
    reason: str
    when: Callable[[Node], object] = lambda node: True
    witness: str | None = None
    """A model in ONNX text that shows it, with one output and with a value given for each input."""
    right: Sequence[float] = ()
    """The elements that the witness's output should have."""
    is_choice: bool = False
    """The spec leaves the answer open, and the oracle only differs from the one that tmpatch chose."""

    def affects(self, node: Node) -> bool:
        return qualified(node.domain, node.op) in self.ops.split() and bool(self.when(node))


def recipe(
    ops: str, *, domain: str = "", versions: Sequence[int] = (), widen: bool = True, random: bool = False
) -> Callable[[Build], Recipe]:
    """Make a function the recipe of `ops`, names separated by spaces."""
    return lambda build: Recipe(tuple(ops.split()), build, domain, tuple(versions), widen, random)


def qualified(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


@cache
def installed() -> tuple[dict[str, Recipe], list[OracleFault]]:
    """What the `tmpatch.recipes` entry points list: recipes by qualified op name, and oracle faults."""
    points = sorted(entry_points(group="tmpatch.recipes"), key=lambda point: point.name != "builtin")
    items = []
    for point in points:
        try:
            items += point.load()
        except Exception as error:
            raise TmpatchError(
                f"cannot load the recipes {point.value}: {describe_exception(error)}"
            ) from error
    recipes = {qualified(r.domain, op): r for r in items if isinstance(r, Recipe) for op in r.ops}
    return recipes, [item for item in items if isinstance(item, OracleFault)]


@cache
def _schemas() -> dict[tuple[str, str], list[defs.OpSchema]]:
    schemas = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        schemas[schema.domain, schema.name].append(schema)
    return dict(schemas)


def schema_versions(domain: str, op: str) -> tuple[list[int], int]:
    """The versions of an op that are not deprecated, and the last opset that has it."""
    history = _schemas().get((domain, op), [])
    newest = max((h[-1].since_version for (d, _), h in _schemas().items() if d == domain), default=1)
    if history and history[-1].deprecated:
        newest = history[-1].since_version - 1
    return [schema.since_version for schema in history if not schema.deprecated], newest


def from_schema(d: Draw) -> None:
    """The recipe of any op whose operands have one shape: all else comes from its schema."""
    assert d.schema is not None
    option = defs.OpSchema.FormalParameterOption
    shape = d.sometimes_large(d.shape())
    broadcasts = "multidirectional" in (d.schema.doc or "")
    operands = []
    for position, formal in enumerate(d.schema.inputs):
        for _ in range(d.integer(1, 3) if formal.option == option.Variadic else 1):
            operand = d.awkward(d.broadcastable(shape) if broadcasts else shape, d.dtype(position))
            operands.append(d.maybe(operand) if formal.option == option.Optional else operand)
    attributes: dict[str, float | None] = {}
    for name, attribute in sorted(d.schema.attributes.items()):
        if attribute.type == defs.OpSchema.AttrType.FLOAT:
            attributes[name] = d.maybe(d.pick(0.25, 0.5, 1.0, 1.5, 2.0), 1 if attribute.required else 0.7)
        elif attribute.type == defs.OpSchema.AttrType.INT:
            attributes[name] = d.pick(0, 1) if attribute.required else d.flag()
    outputs = [
        not i or formal.option != option.Optional or d.chance() for i, formal in enumerate(d.schema.outputs)
    ]
    d.results(*operands, outputs=outputs, op=None, **attributes)
