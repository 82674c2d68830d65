"""A misspelt op in a target or a pattern would silently never match, so it is an error."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from torch_mlir import ir

from tmpatch.errors import TmpatchError
from tmpatch.rewrite.schema import find_schema, newest_opsets
from tmpatch.rewrite.table import RuleTable

_ONNXRUNTIMES = "com.microsoft"


def require_known_ops(table: RuleTable, context: ir.Context) -> None:
    target = table.target
    for op in sorted(target.torch_ops()):
        if not context.is_registered_operation(op):
            raise TmpatchError(
                f"the target {target.name} names {op.removeprefix('torch.')}, but there is no such op"
            )
    _require_known(f"the target {target.name}", target.onnx_ops(), table)
    for each in table.patterns:
        _require_known(f"the pattern {each.name}", {(x.domain, x.op) for x in each.term.operations()}, table)


def _require_known(owner: str, ops: Iterable[tuple[str, str]], table: RuleTable) -> None:
    """A vendor's own domain may have any op."""
    newest = newest_opsets()
    for domain, op in sorted(ops):
        if table.for_op(domain, op) or domain not in (*newest, _ONNXRUNTIMES):
            continue
        if not find_schema(domain, op, newest.get(domain, 1)):
            close = difflib.get_close_matches(
                op, {rule.op for rule in table.rules if rule.domain == domain}, 1
            )
            hint = f"; did you mean {close[0]}?" if close else ""
            raise TmpatchError(
                f"{owner} names {'.'.join(filter(None, (domain, op)))}, but there is no such op{hint}"
            )
