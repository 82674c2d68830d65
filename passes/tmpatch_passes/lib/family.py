"""How a family's rule set is made."""

from __future__ import annotations

from tmpatch import RuleSet


def family(flag: str, summary: str, domain: str = "") -> RuleSet:
    """Rules that are formulas alone: the target says which of their nodes stock may have."""
    return RuleSet(flag, summary, domain, judged_by_target=True)
