"""Recipes for `tmpatch sweep`, in a file for each family of rules. A new file here is found by itself."""

import importlib
import pkgutil

from tmpatch.testing import OracleFault, Recipe
from tmpatch_passes.recipes.oracle_faults import FAULTS

RECIPES: list[Recipe | OracleFault] = [
    *(
        item
        for module in pkgutil.walk_packages(__path__, f"{__name__}.")
        for item in vars(importlib.import_module(module.name)).values()
        if isinstance(item, Recipe | OracleFault)
    ),
    *FAULTS,
]
