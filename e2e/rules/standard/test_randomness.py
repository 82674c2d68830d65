"""The random ops and Dropout, by their distributions. The generator always starts alike, so these are repeatable."""

import math

import numpy as np
import pytest

from e2e.harness import (
    as_model,
    assert_all_match,
    assert_left_to_stock,
    assert_matches,
    assert_refused,
    make_case,
)
from tmpatch.testing.trial import Case, run_trial

N = 20000
NOISE = 5 / math.sqrt(N)
"""Five standard errors, for a statistic of samples whose deviation is 1."""


def draw(model, opset=22, **feeds):
    outcome = run_trial(Case("random", as_model(model.replace("#", str(N)), opset), feeds))
    assert outcome.ok, str(outcome)
    return outcome.outputs


def assert_distributed(sample, cdf):
    """By the Kolmogorov-Smirnov distance, at a level of about 1e-5."""
    expected = np.array([cdf(x) for x in np.sort(sample.astype(np.float64).ravel())])
    assert np.abs(expected - np.arange(1, N + 1) / N).max() < 2.5 / math.sqrt(N)


def assert_independent(samples):
    correlations = np.corrcoef(np.array(samples, np.float64))
    assert np.abs(correlations - np.eye(len(samples))).max() < NOISE


@pytest.mark.parametrize(
    ("op", "attributes", "cdf"),
    [
        ("RandomUniform", "low=-1.0, high=3.0", lambda x: (x + 1) / 4),
        ("RandomNormal", "mean=2.0, scale=3.0", lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2),
    ],
)
def test_continuous(op, attributes, cdf):
    samples = draw(
        f"""g (int32[n] x, float[#] z) => (a, b, c, d, e, f, g, h) {{
        a = {op}<shape=[#], {attributes}>()            b = {op}<shape=[#], {attributes}>()
        c = {op}<shape=[#], seed=1.0, {attributes}>()  d = {op}<shape=[#], seed=2.0, {attributes}>()
        e = {op}Like<dtype=11, {attributes}>(x)        f = {op}Like<dtype=11, {attributes}>(x)
        g = {op}Like<dtype=10, {attributes}>(x)        h = {op}Like<{attributes}>(z) }}""",
        x=np.zeros(N, np.int32),
        z=np.zeros(N, np.float32),
    )
    assert [x.dtype.itemsize for x in samples] == [4, 4, 4, 4, 8, 8, 2, 4]
    for sample in samples:
        assert_distributed(sample, cdf)
    assert_independent(samples)


def test_each_iteration_draws_afresh():
    (rows,) = draw(
        """g (int64 n) => (rows) { rows = Loop(n, "") <body = b (int64 i, bool go) => (more, row) {
            more = Identity(go)  row = RandomUniform<shape=[#], seed=1.0>() }> }""",
        n=np.array(3),
    )
    assert_independent(rows)


def test_bernoulli():
    p = np.float32([0, 0.2, 0.9, 1])[:, None].repeat(N, 1)
    samples = draw(
        """g (float[4,#] p, double[4,n] q) => (a, b, c, d) {
        a = Bernoulli(p)  b = Bernoulli(p)  c = Bernoulli<dtype=9, seed=3.0>(p)  d = Bernoulli(q) }""",
        p=p,
        q=p.astype(np.float64),
    )
    for sample in samples:
        assert not sample[0].any() and sample[3].all()
        np.testing.assert_allclose(sample.mean(1), p[:, 0], atol=NOISE / 2)
    assert_independent([sample[1] for sample in samples])


def test_multinomial():
    p = np.array([[0.1, 0, 0.6, 0.3, 0], [0, 0.25, 0.25, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        logits = (np.log(p) + 200).astype(np.float32)
    samples = draw(
        """g (float[2,5] x, float[b,k] z) => (a, b) {
        a = Multinomial<sample_size=#>(x)  b = Multinomial<sample_size=#, dtype=7>(z) }""",
        x=logits,
        z=logits,
    )
    assert [x.dtype for x in samples] == [np.int32, np.int64]
    for sample in samples:
        shares = np.array([np.bincount(row, minlength=5) for row in sample]) / N
        np.testing.assert_allclose(shares, p, atol=NOISE / 2)
        assert not shares[p == 0].any()
    assert_independent([*samples[0], *samples[1]])


def test_training_dropout():
    x = np.linspace(1, 2, N, dtype=np.float32)
    y, mask, other = draw(
        """g (float[n] x, float ratio, bool on) => (y, mask, other) {
        y, mask = Dropout(x, ratio, on)  z, other = Dropout(x, ratio, on) }""",
        x=x,
        ratio=np.array(0.25, np.float32),
        on=np.array(True),
    )
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    assert abs(mask.mean() - 0.75) < NOISE / 2
    assert_independent([mask, other])


def test_dropout_trains_by_default_before_opset_7():
    y, mask = draw("g (float[#] x) => (y, mask) { y, mask = Dropout(x) }", 6, x=np.ones(N, np.float32))
    np.testing.assert_array_equal(y, mask * 2)
    assert abs(mask.mean() - 0.5) < NOISE / 2


def test_inference_dropout():
    x = np.float32([1, np.inf, -2])
    forms = [
        (6, "<is_test=1>(x)", x.dtype),
        (7, "(x)", x.dtype),
        (10, "<ratio=0.3>(x)", bool),
        (13, '(x, "", on)', bool),
    ]
    assert_all_match(
        make_case(
            f"g (float[3] x, bool on) => (y, mask) {{ y, mask = Dropout{form} }}",
            {"x": x, "on": np.array(False)},
            expected=[x, np.ones(3, mask)],
            opset=opset,
        )
        for opset, form, mask in forms
    )


def test_plain_forms_are_left_to_stock():
    assert_left_to_stock("g (float[3] x) => (y, z) { y = RandomNormalLike(x)  z = Dropout(x) }", to="linalg")


def test_refusals():
    assert_refused("g (int32[3] x) => (y) { y = RandomUniformLike(x) }", "must be a float")
    assert_refused("g (float[3] x) => (y) { y = Multinomial(x) }", r"\[batch, classes\]")


def test_dropout_whose_mask_has_no_name():
    x = np.float32([1, 2, 3])
    assert_matches('g (float[3] x) => (float[3] y) { y, "" = Dropout(x) }', {"x": x}, expected=x)
