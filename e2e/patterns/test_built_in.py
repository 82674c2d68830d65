"""The built-in patterns, and their near misses, give the model's numbers."""

import re
from pathlib import Path

import numpy as np
import pytest

from e2e.harness import as_model, assert_all_match, assert_matches, make_case
from tmpatch import sweep
from tmpatch.testing.inputs import seeded_inputs
from tmpatch_passes.patterns import PATTERNS
from tmpatch_passes.targets.linalg import linalg

FUSING = linalg.derive("fusing", patterns=PATTERNS)
LIT_TESTS = Path(__file__).parents[2] / "lit_tests/patterns"


def lit_model(name):
    return as_model(re.sub("#.*", "", (LIT_TESTS / f"{name}.onnxtxt").read_text()).strip())


@pytest.mark.parametrize("name", sorted(path.stem for path in LIT_TESTS.glob("*.onnxtxt")))
def test_the_model_of_a_lit_test(name):
    """With ordinary inputs, and with an infinity and NaN among them."""
    model = lit_model(name)
    feeds = seeded_inputs(model, dims={"n": 3})
    first, x = next(iter(feeds.items()))
    special = x.copy()
    special.flat[[0, 1, -1]] = (np.inf, -np.inf, np.nan) if x.dtype.kind == "f" else (0, 128, 255)
    assert_all_match([(model, feeds), (model, feeds | {first: special})], to=FUSING)


def test_attention_on_a_query_that_sees_no_key_and_a_hidden_key_that_is_nan():
    model = lit_model("attention")
    feeds = seeded_inputs(model)
    feeds["bias"][0] = -np.inf
    feeds["hidden"][0] = feeds["hidden"][:, 4] = True
    feeds["keys"][0, 0, 0, 4] = np.nan
    assert_matches(model, feeds, to=FUSING)


def test_log_of_a_subnormal_probability_on_iree():
    pytest.importorskip("iree.compiler")
    text = "g (float[1,8] x) => (float[1,8] y) { p = Softmax(x) y = Log(p) }"
    x = np.float32([[0, -20, -87.9, -100, -103, -104.5, -1000, -np.inf]])
    expected = np.float32([[0, -20, -87.9, -99.98309, -103.27893, -np.inf, -np.inf, -np.inf]])
    assert_all_match(
        [make_case(text, {"x": x}, expected=expected, opset=opset) for opset in (11, 21)], to="iree"
    )


def test_the_sweep_draws_every_pattern_and_near_misses():
    kinds = ["Activation", "Attention", "Conv", "LogSoftmax", "Norm", "Quantized"]
    result = sweep([f"{kind}Pattern" for kind in kinds], cases=150, to=FUSING, stock=False, timeout=60)
    assert [f"{c.status} {c.op} #{c.index} {c.summary}: {c.detail}" for c in result.failures] == []
    names = {each.name for each in PATTERNS}
    assert names <= {name for case in result.cases for name in case.rules}
    assert any(names.isdisjoint(case.rules) and case.status == "right" for case in result.cases)
