"""The machinery of a trial, with stock's importer, so that no rule can change what happens."""

import resource

import ml_dtypes
import numpy as np
import onnx
import pytest

from e2e.harness import as_model, make_case, single_node
from tmpatch.backends.mlir.pipeline import stock_import
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.processes.isolate import isolated
from tmpatch.testing.batch import run_trials
from tmpatch.testing.inputs import seeded_inputs
from tmpatch.testing.trial import STOCK, Case, run_trial

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def test_a_batch_gives_each_case_its_own_fate():
    relu, feeds = single_node("Relu", [X])
    unique = as_model("g (float[3] x) => (float[?] y) { y = Unique<sorted=0>(x) }")
    fates = {
        make_case(relu, feeds): ("right", "run"),
        Case("unknown op", single_node("Frob", [X], domain="acme", opset=1)[0]): ("failed", "to-torch"),
        Case("crash in stock", unique): ("crashed", "to-torch"),
        make_case(*single_node("Add", [X, X[:1]], dynamic=True)): ("crashed", "run"),
        Case("wrong", relu, feeds, [X]): ("wrong", "run"),
        Case("misfit input", relu, {"x0": X.T}): ("failed", "run"),
        Case("lower only", relu, to="tosa"): ("lowered", "to-tosa"),
        # Their constants have the same name, and different values.
        make_case(*single_node("Mul", [X, X + 1], constants=[1])): ("right", "run"),
        make_case(*single_node("Mul", [X, X + 2], constants=[1])): ("right", "run"),
    }
    assert {case: (outcome.status, outcome.stage) for case, outcome in run_trials(fates, STOCK)} == fates


@pytest.mark.parametrize("to", [None, "iree"])
def test_types_and_shapes_cross_the_boundary(to):
    if to == "iree":
        pytest.importorskip("iree.runtime")
    model = """g (bfloat16[2,3] a, double b, uint8[N] c, float[2,3] x)
        => (float[2,3] wide, float16 narrow, uint8[N] same, bool[2,3] less, float[3,2] turned) {
        wide = Cast<to=1>(a)
        narrow = Cast<to=10>(b)
        same = Identity(c)
        negated = Neg(x)
        less = Less(x, negated)
        turned = Transpose(x)
    }"""
    feeds = {
        "a": X.astype(ml_dtypes.bfloat16),
        "b": np.array(0.5),
        "c": np.uint8([255, 1]),
        "x": np.asfortranarray(X),
    }
    case = make_case(model, feeds, expected=[X, np.float16(0.5), feeds["c"], X < 0, X.T])
    assert str(run_trial(case, Options(stock=True, to=to))) == "right"


def test_a_large_model_frees_its_buffers():
    steps, size = 60, 1 << 21
    body = "\n".join(f"s{i} = ReduceMean(x{i})\nx{i + 1} = Sub(x{i}, s{i})" for i in range(steps))
    model = as_model(f"g (float[{size}] x0) => (float[{size}] x{steps}) {{ {body} }}", 17)
    x = np.ones(size, np.float32)

    def growth(note):
        module = stock_import(model)
        load = choose_goal(STOCK).reach(module)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert not load([x])([x])[0].any()
        return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)

    assert isolated(growth, timeout=120).result("running") < steps * x.nbytes / 3


def test_seeded_sizes_suit_images_and_caches():
    model = as_model("""g (float[n,3,h,w] image, float[n,"past + new"] mask, float[past] cache) => (float[?] y) {
        y = Identity(cache)
    }""")
    shapes = [array.shape for array in seeded_inputs(model, dims={"past": 5}).values()]
    assert shapes == [(2, 3, 32, 32), (2, 7), (5,)]


def test_an_op_without_a_lowering_is_named_rather_than_its_constants():
    model, _ = single_node("NonZero", [X])
    outcome = run_trial(Case("", model, to="stablehlo"), STOCK)
    assert outcome.detail.startswith("NonZero: no lowering to stablehlo for this form of torch.aten.")


def test_seeded_inputs_suit_the_model():
    model = as_model("""g (int64[batch,50] ids, int64[batch,50] attention_mask) => (float[?,?,1] y)
        <float[7,1] table = {1, 2, 3, 4, 5, 6, 7}> {
        narrow = Cast<to=6>(ids)
        y = Gather(table, narrow)
    }""")
    feeds = seeded_inputs(model, dims={"batch": 3})
    assert feeds["ids"].shape == (3, 50)
    assert set(feeds["ids"].flat) == set(range(7))
    assert feeds["attention_mask"].all()
    assert np.array_equal(seeded_inputs(model, dims={"batch": 3})["ids"], feeds["ids"])
    assert not np.array_equal(seeded_inputs(model, dims={"batch": 3}, seed=1)["ids"], feeds["ids"])


def test_an_iree_batch_judges_each_case_and_each_of_its_runs():
    pytest.importorskip("iree.compiler")
    x, y = np.ones(2, np.float32), np.ones(3, np.float32)
    neg = as_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    unknown = as_model("g (float[N] x) => (float[N] y) { y = acme.Frob(x) }", {"": 20, "acme": 1})
    cases = [
        Case("right", neg, {"x": x}, [-x], reruns=[({"x": y}, [-y])]),
        Case("wrong", neg, {"x": x}, [-x], reruns=[({"x": y}, [y])]),
        Case("refused", unknown, {"x": x}, [x]),
        Case("lowered", neg),
    ]
    outcomes = {case.name: outcome for case, outcome in run_trials(cases, Options(target="iree"))}
    assert [name for name, outcome in outcomes.items() if outcome.status != name] == []
    assert len(outcomes) == 4 and len(outcomes["wrong"].earlier) == 1


def test_the_jit_keeps_the_digits_of_expm1_and_log1p_beside_other_maths():
    text = "g (float[1] x) => (a, b, c) <float two = {2}> { a = Expm1(x) b = Log1p(x) c = Pow(x, two) }"
    model = as_model(text, onnx.defs.onnx_opset_version())
    outputs = run_trial(Case("", model, {"x": np.float32([-1e-8])})).outputs
    np.testing.assert_allclose(np.ravel(outputs), [-1e-8, -1e-8, 1e-16], rtol=1e-5)
