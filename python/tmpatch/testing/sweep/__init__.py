"""The differential sweep, and what a recipe for it is written with."""

from tmpatch.graph.arrays import type_code
from tmpatch.testing.sweep.dice import FLOATS, HALVES, INTEGERS, PLAIN
from tmpatch.testing.sweep.draw import Draw, Value
from tmpatch.testing.sweep.graph_draw import GraphDraw, Size, fixed, require
from tmpatch.testing.sweep.recipes import GRAPH, Node, OracleFault, Recipe, from_schema, recipe

__all__ = [
    "FLOATS",
    "GRAPH",
    "HALVES",
    "INTEGERS",
    "PLAIN",
    "Draw",
    "GraphDraw",
    "Node",
    "OracleFault",
    "Recipe",
    "Size",
    "Value",
    "fixed",
    "from_schema",
    "recipe",
    "require",
    "type_code",
]
