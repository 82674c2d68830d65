"""What neither lowering takes, and no spelling could avoid."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared
from tmpatch_passes.targets.dataflow.target import dataflow

PIN = "pin the model's dynamic dims with --dim or --input-shape"


def are_static(*values: Declared) -> bool:
    return all(None not in (value.shape or ()) for value in values)


@dataflow.refuses
def refusal(op: str, operands: Sequence[Declared], results: Sequence[Declared]) -> str | None:
    if op == "aten.item":
        return (
            "a shape depends on data, which the target cannot lower; if an input decides it, fix that with "
            "--constant, and otherwise cut the model before this node"
        )
    if op in ("aten.scatter_reduce.two", "aten.cumprod") and not are_static(*operands):
        return f"the target has {op} only for static shapes; {PIN}"
    if op == "aten.scatter_reduce.two":
        return "the target has no scatter that combines, and this one is too large to build from comparisons"
    return None
