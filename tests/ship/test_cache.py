import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tmpatch
import tmpatch.ship.compile
from tmpatch.ship import cache

pytest.importorskip("iree.compiler")

X = np.ones((4, 40), "f")


@pytest.fixture
def builds(monkeypatch):
    """Grows by one with each compile."""
    seen, real = [], tmpatch.compile
    monkeypatch.setattr(tmpatch.ship.compile, "compile", lambda *a, **k: seen.append(a) or real(*a, **k))
    return seen


def assert_right(dense, **keywords):
    (y,) = tmpatch.Session(dense[0], **keywords).run(None, {"x": X})
    np.testing.assert_allclose(y, dense[1](X), atol=1e-5)


def test_two_processes_at_once_and_then_no_compiler(dense, cache_folder):
    opening = f"import tmpatch; tmpatch.Session({str(dense[0])!r})"
    racers = [subprocess.Popen([sys.executable, "-c", opening]) for _ in range(2)]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert len(os.listdir(cache_folder)) == 1
    barring = "import sys, subprocess; subprocess.Popen = None; import os; os.fork = None; "
    subprocess.run(
        [sys.executable, "-c", barring + opening + "; assert 'torch_mlir' not in sys.modules"], check=True
    )


def test_a_damaged_entry_is_built_again(dense, builds, cache_folder):
    assert_right(dense, externalize_params=True)
    (archive,) = Path(cache_folder).glob("*/*.irpa")
    archive.write_bytes(
        archive.read_bytes().replace(dense[0].with_name("weights.bin").read_bytes()[:64], bytes(64))
    )
    for _ in range(2):
        assert_right(dense, externalize_params=True)
    assert len(builds) == 2


def test_the_key_covers_the_data_the_options_and_the_cpu(dense, monkeypatch):
    model, weights = dense[0], dense[0].with_name("weights.bin")
    keys = [cache._key(model, keywords) for keywords in ({}, {"guards": False}, {"constants": {"x": X}})]
    keys.append(cache._key(model, {"constants": {"x": X.T}}))
    weights.write_bytes(weights.read_bytes()[::-1])
    keys.append(cache._key(model, {}))
    monkeypatch.setattr(cache, "host_identity", lambda: "another")
    keys.append(cache._key(model, {}))
    assert None not in keys and len(set(keys)) == len(keys)


def test_a_rule_counts_by_what_it_does(dense, builds):
    factors = []
    scaled = tmpatch.rule("Add", (7, 13, 14))(lambda a, b: (a + b) * factors[-1])
    for factor in (2, 3, 2):
        factors.append(factor)
        (y,) = tmpatch.Session(dense[0], rules=[scaled], verify=False).run(None, {"x": X})
        np.testing.assert_allclose(y, dense[1](X) * factor, atol=1e-4)
    assert len(builds) == 2


def test_the_oldest_entry_goes_at_the_limit(dense, cache_folder, monkeypatch):
    old = Path(cache_folder, "old")
    old.mkdir(parents=True)
    (old / "model.vmfb").write_bytes(bytes(1 << 20))
    monkeypatch.setenv("TMPATCH_CACHE_MB", "1")
    assert_right(dense)
    assert len(os.listdir(cache_folder)) == 1 and not old.exists()


def test_it_can_be_turned_off(dense, cache_folder):
    assert_right(dense, cache=False)
    assert not os.path.exists(cache_folder)
