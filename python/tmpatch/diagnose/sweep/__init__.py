"""The differential sweep, and what a recipe for it is written with."""

from tmpatch.diagnose.sweep.dice import FLOATS, HALVES, INTEGERS, PLAIN
from tmpatch.diagnose.sweep.draw import Draw, Value, type_code
from tmpatch.diagnose.sweep.recipes import Node, OracleFault, Recipe, from_schema, recipe

__all__ = [
    "FLOATS",
    "HALVES",
    "INTEGERS",
    "PLAIN",
    "Draw",
    "Node",
    "OracleFault",
    "Recipe",
    "Value",
    "from_schema",
    "recipe",
    "type_code",
]
