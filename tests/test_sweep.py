"""`tmpatch sweep` and `tmpatch rules`, on rules of a user's own."""

import json

import pytest

import tmpatch
from tmpatch.cli.main import main

HEADER = """
import os
import numpy as np
from tmpatch_passes.targets.linalg import linalg
mine = linalg.derive("mine")
import tmpatch
from tmpatch.testing import recipe

@recipe("Neg", versions=(13,))
def vector(d):
    d.node(d.input(np.arange(1, 4 + d.integer(0, 9), dtype=np.float32)))
"""


@pytest.fixture
def tmpatch_with(tmp_path, capsys, monkeypatch):
    """Run a command with one more rule for Neg, and return its exit code and output."""
    monkeypatch.chdir(tmp_path)

    def run(body, *words, witness=None):
        decorator = f'mine.fault("Neg", "a test", witness={witness!r})\n@tmpatch.rule("Neg", 13)'
        (tmp_path / "mine.py").write_text(f"{HEADER}\n{decorator}\ndef my_neg(x):\n    {body}\n")
        code = main([*words, "--load-rules", "mine.py"])
        printed = capsys.readouterr()
        return code, json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


SWEEP = ("sweep", "--op", "Neg", "--cases", "2")


def test_a_right_rule_passes_and_is_counted_as_needless(tmpatch_with, tmp_path):
    code, result = tmpatch_with("return x * -1", *SWEEP, "--json")
    assert code == 0
    assert result["ops"] == {
        "Neg": {"tmpatch": {"right": 2}, "stock": {"right": 2}, "left_to_stock": 0, "rewritten_needlessly": 2}
    }
    assert not (tmp_path / "sweep-failures").exists()


def test_a_case_that_no_rule_rewrites_is_left_to_stock(tmpatch_with):
    _, result = tmpatch_with("raise tmpatch.NotApplicable", *SWEEP, "--to", "linalg", "--json")
    assert result["total"] == {
        "tmpatch": {"right": 2},
        "stock": {"right": 2},
        "left_to_stock": 2,
        "rewritten_needlessly": 0,
    }


def test_a_failure_under_iree_replays_under_iree(tmpatch_with):
    pytest.importorskip("iree.compiler")
    code, text = tmpatch_with("return x * 2", *SWEEP, "--no-stock", "--to", "iree")
    assert code == 1
    assert "wrong Neg #0" in text and text.count("--to iree") == 2


def test_an_unknown_target_is_an_error():
    with pytest.raises(tmpatch.TmpatchError, match="unknown target 'gpu'"):
        tmpatch.sweep(["Neg"], to="gpu")


def test_a_wrong_rule_is_named_and_its_failure_replays(tmpatch_with):
    code, text = tmpatch_with("return x * 2", *SWEEP, "--no-stock")
    assert code == 1
    line = text.splitlines()[0]
    assert line.startswith("wrong Neg #0 opset 13")
    assert "values differ" in line
    assert "by my_neg" in line
    replay = next(line for line in text.splitlines() if "To replay" in line).split()[5:]
    assert tmpatch_with("return x * 2", *replay)[0] == 1
    assert tmpatch_with("return x * -1", *replay)[0] == 0


@pytest.mark.parametrize(
    ("body", "status"),
    [("os.abort()", "crashed"), ("return 1 / 0", "failed"), ("raise tmpatch.Unsupported('no')", "refused")],
)
def test_other_statuses(tmpatch_with, body, status):
    code, result = tmpatch_with(body, *SWEEP, "--no-stock", "--json")
    assert (code, result["total"]["tmpatch"]) == (1, {status: 2})


def test_shards_divide_the_cases_and_jobs_change_nothing(tmpatch_with):
    def cases(*words):
        return tmpatch_with(
            "return x * -1", "sweep", "--op", "Neg", "--cases", "4", "--no-stock", "--json", *words
        )[1]["cases"]

    whole = cases("--jobs", "2")
    assert [case["index"] for case in whole] == [0, 1, 2, 3]
    assert cases("--shard", "2/2") == whole[1::2]
    assert cases("--index", "2") == whole[2:3]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sweep", "--op", "Convv"], "did you mean Conv"),
        (["sweep", "--cases", "0"], "must be positive"),
        (["sweep", "--seed", "-1"], "cannot be negative"),
        (["sweep", "--shard", "3/2"], "no shard 3/2"),
        (["sweep", "-o", "mine.py"], "not a folder"),
        (["rules", "--op", "Negg"], "did you mean Neg"),
    ],
)
def test_bad_arguments(tmpatch_with, words, message):
    code, text = tmpatch_with("return x", *words)
    assert code == 2
    assert message in text


def test_rules_are_listed_with_their_reason(tmpatch_with):
    code, text = tmpatch_with("return x", "rules")
    assert code == 0
    assert "--my-neg\n  my_neg (Neg 13): stock negates integers through a float\n" in text


@pytest.mark.parametrize(
    ("witness", "verdict"),
    [
        ("(float[2] x = {1, 2}) => (float[2] y) { y = Neg(x) }", "not-needed"),
        # Stock does not broadcast a dynamic dim that turns out to be 1.
        ("(float[n1] x, float[n3] z) => (float[n3] y) { m = Neg(x) y = Add(m, z) }", "needed"),
        ("(float[2] x) => oops", "bad-witness"),
        (None, "no-witness"),
    ],
)
def test_audit(tmpatch_with, witness, verdict):
    words = "rules", "--audit", "--to", "mine", "--op", "Neg", "--json"
    _, result = tmpatch_with("return x * -1", *words, witness=witness)
    found = [
        each["verdict"] for each in result["rules"] if (each["name"], each["target"]) == ("my_neg", "mine")
    ]
    assert found == [verdict]
