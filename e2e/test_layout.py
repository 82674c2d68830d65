"""The tests mirror the families of rules."""

from pathlib import Path

import pytest

from tmpatch.rewrite.registry import all_rules

ROOT = Path(__file__).parents[1]
FAMILIES = sorted({tuple(rule.function.__module__.split(".")[1:]) for rule in all_rules()})


@pytest.mark.parametrize(("folder", "family"), FAMILIES)
def test_a_family_has_its_lit_file_and_its_numeric_tests(folder, family):
    assert list((ROOT / "lit_tests/rules" / folder).glob(f"{family}.*"))
    assert (ROOT / "e2e/rules" / folder / f"test_{family}.py").exists()
