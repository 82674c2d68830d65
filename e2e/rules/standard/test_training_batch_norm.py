"""BatchNormalization in training mode, in every form."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import tmpatch
from e2e.harness import (
    assert_all_match,
    assert_matches,
    assert_refused,
    assert_stock_goes_wrong,
    make_case,
    single_node,
)
from tmpatch.driver.options import Options
from tmpatch.testing.trial import Case, run_trial

EPSILON, MOMENTUM = 1e-3, 0.75


def operands(shape, dtype=np.float32, *, scale=None, mean=None, centre=0.0, sizes=None, seed=0):
    rng, sizes = np.random.default_rng(seed), sizes or shape[1:2]
    x = (rng.standard_normal(shape) + centre).astype(dtype)
    types = [scale or dtype] * 2 + [mean or dtype] * 2
    return [x, *(rng.uniform(0.5, 2, sizes).astype(each) for each in types)]


def training_node(inputs, opset, outputs=None, **options):
    mode = {"training_mode": 1} if opset >= 14 else {"is_test": 0} if opset < 7 else {}
    mode |= {"consumed_inputs": [0, 0, 0, 1, 1]} if opset < 6 else {}
    outputs = outputs or (3 if opset >= 14 else 5)
    attributes = {"epsilon": EPSILON, "momentum": MOMENTUM, **mode, **options}
    return single_node("BatchNormalization", inputs, opset=opset, outputs=outputs, **attributes)


def by_formula(inputs, spatial=True):
    """All five results, computed in float64."""
    x, *parameters = (each.astype(np.float64) for each in inputs)
    axes = (0, *range(2, x.ndim)) if spatial else (0,)
    batch_mean, batch_var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    scale, bias, mean, var = (each.reshape(batch_mean.shape) for each in parameters)
    inverse = 1 / np.sqrt(batch_var + EPSILON)
    running = [old * MOMENTUM + new * (1 - MOMENTUM) for old, new in ((mean, batch_mean), (var, batch_var))]
    statistics = [
        each.reshape(inputs[3].shape).astype(inputs[3].dtype) for each in (*running, batch_mean, inverse)
    ]
    return [((x - batch_mean) * inverse * scale + bias).astype(inputs[0].dtype), *statistics]


def test_opsets_ranks_and_dynamic_dims_match_onnxruntime():
    shapes = [(4, 3), (1, 2, 5), (2, 3, 4, 2), (2, 2, 1, 3, 2)]
    assert_all_match(
        make_case(*training_node(operands(shape), opset, dynamic=dynamic), oracle="onnxruntime")
        for opset, shape, dynamic in itertools.product((9, 14, 15), shapes, (False, True))
    )


def test_old_opsets_follow_the_formula():
    cases = []
    for opset, spatial in itertools.product((1, 6, 7), (1, 0)):
        inputs = operands((3, 2, 4), sizes=(2,) if spatial else (2, 4))
        cases.append(
            make_case(*training_node(inputs, opset, spatial=spatial), expected=by_formula(inputs, spatial))
        )
    assert_all_match(cases)


def test_any_subset_of_the_optional_outputs():
    inputs, cases = operands((3, 2, 4)), []
    for opset, count in ((12, 4), (15, 2)):
        for wanted in itertools.product((True, False), repeat=count):
            if opset < 14 and not any(wanted):
                continue  # That asks for inference, which has a test of its own.
            names = ["y", *(f"s{i}" if flag else "" for i, flag in enumerate(wanted))]
            expected = [value for name, value in zip(names, by_formula(inputs)) if name]
            cases.append(make_case(*training_node(inputs, opset, names), expected=expected))
    assert_all_match(cases)


def test_every_float_type_and_mixtures():
    half, brain = np.float16, ml_dtypes.bfloat16
    mixtures = [(each,) * 3 for each in (half, brain, np.float64)]
    mixtures += [(half, np.float32, np.float32), (np.float32, half, np.float64), (brain, np.float64, half)]
    # Summed in float16, these 6,000 values for each channel would stall.
    inputs = [operands((6, 2, 1000), x, scale=scale, mean=mean, centre=3) for x, scale, mean in mixtures]
    assert_all_match(make_case(*training_node(each, 15), expected=by_formula(each)[:3]) for each in inputs)


def test_a_large_mean_does_not_swamp_the_variance():
    inputs = operands((8, 3, 16, 16), centre=1e4)
    assert_matches(*training_node(inputs, 14), expected=by_formula(inputs)[:3])


@pytest.mark.parametrize("to", ["linalg", "iree"])
def test_long_sums_at_a_large_mean_stay_accurate(to):
    """200,000 values a channel, 1,000 deviations from 0."""
    for shape, dynamic in (((8, 2, 125, 200), False), ((50, 2, 4000), True), ((200_000, 2), False)):
        inputs = operands(shape, centre=1000)
        expected = by_formula(inputs)[:3]
        outcome = assert_matches(*training_node(inputs, 14, dynamic=dynamic), expected=expected, to=to)
        y, running_mean, running_var = outcome.outputs
        np.testing.assert_allclose(y, expected[0], rtol=0, atol=2e-4)
        np.testing.assert_allclose(running_mean, expected[1], rtol=2e-7)
        np.testing.assert_allclose(running_var, expected[2], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "shape", [(2, 3), (2, 3, 4), (64, 3, 56, 56), (1, 3, 20_000), ("n", 3, "h", "w"), ("n", 3, 2, 2, 2)]
)
def test_it_takes_at_most_20_tensor_ops(shape):
    model, _ = training_node(
        operands([size if isinstance(size, int) else 2 for size in shape]), 14, dynamic={0: shape}
    )
    text = str(tmpatch.import_onnx(model))
    assert "aten.mean.dim" in text
    assert len(re.findall(r"= torch\..*!torch.vtensor<[^>]*>$", text, re.MULTILINE)) in range(10, 21)


def test_running_statistics_over_several_steps():
    ours = theirs = operands((4, 3, 5))[3:]
    for step in range(4):
        batch = operands((4, 3, 5), centre=step, seed=step)[:3]
        expected = make_case(*training_node([*batch, *theirs], 14), oracle="onnxruntime").expected
        ours = assert_matches(*training_node([*batch, *ours], 14), expected=expected).outputs[1:]
        theirs = expected[1:]


def test_dynamic_channels_with_static_parameters():
    assert_matches(*training_node(operands((4, 3, 5)), 14, dynamic={0: ["n", "c", "w"]}))


def test_under_iree():
    assert_matches(*training_node(operands((4, 3, 5, 2)), 14, dynamic={0: ["n", 3, "h", "w"]}), to="iree")


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
@pytest.mark.parametrize("opset", [12, 14])
def test_other_targets(target, opset):
    model, _ = training_node(operands((2, 3, 4, 5)), opset)
    outcome = run_trial(Case("bn", model, to=target))
    assert outcome.status == "lowered", str(outcome)


def test_stock_alone_fails():
    assert_stock_goes_wrong(*training_node(operands((4, 3, 5)), 14))


def test_the_comparison_catches_a_wrong_rule():
    @tmpatch.rule("BatchNormalization", 14)
    def unbiased_running_variance(x, scale, bias, mean, var, *, epsilon, momentum, training_mode):
        centred = x - x.mean(0)
        variance, count = (centred * centred).mean(0), x.shape[0]
        y = centred * tmpatch.ops.rsqrt(variance + epsilon) * scale + bias
        unbiased = variance * (count / (count - 1))
        return y, mean * momentum + x.mean(0) * (1 - momentum), var * momentum + unbiased * (1 - momentum)

    case = make_case(*training_node(operands((4, 3)), 14))
    outcome = run_trial(case, Options(rules=[unbiased_running_variance]))
    assert (outcome.status, outcome.detail[:9]) == ("wrong", "output 2:")


def test_a_scale_of_the_wrong_length_is_refused():
    inputs = operands((4, 3, 5))
    inputs[1] = inputs[1][:2]
    assert_refused(training_node(inputs, 14)[0], "is invalid: .*scale")


def test_statistics_that_are_all_left_out_mean_inference():
    text = """g (float[2,1] x) => (float[2,1] y) <float[1] one = {1}, float[1] zero = {0}>
        { y, "", "", "", "" = BatchNormalization<epsilon=0.0>(x, one, zero, zero, one) }"""
    x = np.float32([[1], [5]])
    assert_matches(text, {"x": x}, expected=x, opset=13)
