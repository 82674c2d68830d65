"""What `tmpatch` exports is there, and no module hides it."""

import importlib
import pkgutil

import pytest


@pytest.mark.parametrize("name", ["tmpatch", "tmpatch.testing", "tmpatch.importer"])
def test_no_module_has_the_name_of_an_export(name):
    package = importlib.import_module(name)
    modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert modules & set(package.__all__) <= {"backend", "ops", "targets", "testing"}
    assert all(hasattr(package, each) for each in package.__all__)
