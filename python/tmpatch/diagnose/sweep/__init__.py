"""The differential sweep, and what a recipe for it is written with."""

from tmpatch.diagnose.sweep.dice import FLOATS, HALVES, INTEGERS, PLAIN
from tmpatch.diagnose.sweep.draw import Draw, Value
from tmpatch.diagnose.sweep.graph_draw import GraphDraw, Size, fixed, require
from tmpatch.diagnose.sweep.recipes import GRAPH, Node, OracleFault, Recipe, from_schema, recipe
from tmpatch.ir.arrays import type_code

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
