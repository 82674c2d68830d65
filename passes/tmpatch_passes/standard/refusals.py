"""The ops that no tensor program can stand for, and what to do about each."""

from __future__ import annotations

from typing import Any, NoReturn

from tmpatch import RuleSet, Unsupported
from tmpatch_passes.lib.refusals import REFUSALS

rules = RuleSet("refuse-onnx-non-tensor-ops", "Say why ops on strings, maps and encoded images cannot lower")


def _refuse(domain: str, op: str, version: int, why: str) -> None:
    def refuse(*_inputs: Any, **_attributes: Any) -> NoReturn:
        raise Unsupported(why)

    rules.rule(op, version, domain=domain, name="refusal")(refuse)


for _entry in REFUSALS:
    _refuse(*_entry)
