"""Recipes for `tmpatch sweep`, one op family a file. A new file here is found by itself."""

import importlib
import pkgutil

from tmpatch.diagnose.sweep import OracleFault, Recipe
from tmpatch_passes.recipes.oracle_faults import FAULTS

RECIPES: list[Recipe | OracleFault] = [
    *(
        item
        for module in pkgutil.iter_modules(__path__)
        for item in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
        if isinstance(item, Recipe | OracleFault)
    ),
    *FAULTS,
]
