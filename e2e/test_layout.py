"""The tests mirror the families of rules."""

from pathlib import Path

import pytest

from tmpatch_passes import RULE_SETS

ROOT = Path(__file__).parents[1]
FAMILIES = sorted(
    {tuple(rule.function.__module__.split(".")[1:]) for each in RULE_SETS for rule in each.rules}
)


@pytest.mark.parametrize(("folder", "family"), FAMILIES)
def test_a_family_has_its_lit_file_and_its_numeric_tests(folder, family):
    assert list((ROOT / "lit_tests/rules" / folder).glob(f"{family}.*"))
    assert (ROOT / "e2e/rules" / folder / f"test_{family}.py").exists()
