"""The built-in rules: what each ONNX op means. Nothing here imports MLIR.

Each module that has a `rules` is one op family, with a `tmpatch-opt` flag of its own.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from pathlib import Path

from tmpatch import RuleSet


def _families() -> Iterator[RuleSet]:
    root = Path(__file__).parent
    for folder in (root, root / "microsoft", root / "ml"):
        for path in sorted(folder.glob("[a-z]*.py")):
            module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            if hasattr(module, "rules"):
                yield module.rules


RULE_SETS = tuple(_families())
