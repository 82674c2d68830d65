"""Chains of ops as exporters write them, cut down from real models."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case

# torch.nn.functional.pad(x, (1, n - 2)) with n = ceil(length / 4), as the TorchScript exporter writes it.
COMPUTED_PADS = """g (float[B,3,L] x) => (float[?,?,?] y)
    <int64[1] one = {1}, int64[1] two = {2}, float four = {4}, int64[4] zeros = {0, 0, 0, 0},
     int64[2] pairs = {-1, 2}, int64[1] last = {-1}, int64[1] first = {-9223372036854775807}, int64[1] zero = {0}> {
    length = Shape<start=2>(x)
    real = Cast<to=1>(length)
    quarter = Div(real, four)
    whole = Ceil(quarter)
    n = Cast<to=7>(whole)
    after = Sub(n, two)
    amounts = Concat<axis=0>(one, after, zeros)
    paired = Reshape(amounts, pairs)
    backward = Slice(paired, last, first, zero, last)
    sides = Transpose(backward)
    pads = Reshape(sides, last)
    y = Pad(x, pads)
}"""

TWO_COMPUTED_SHAPES = """g (float[24] x, int64[1] a, int64[1] b) => (float[?,?,?] y, float[?,?,?] z)
    <int64[2] rest = {2, -1}> {
    first = Concat<axis=0>(a, rest)
    second = Concat<axis=0>(b, rest)
    y = Reshape(x, first)
    z = Reshape(x, second)
}"""

DATA_BESIDE_CONSTANTS = """g (int64[1] x, float[N,1] any) => (bool[?,2] grew, int32[?,2] same) <int64[1] one = {1}> {
    joined = Concat<axis=0>(x, one)
    next = Add(joined, one)
    larger = Greater(next, joined)
    short = Cast<to=6>(joined)
    halved = Div(short, short)
    shape = Shape(any)
    grew = Expand(larger, shape)
    same = Expand(halved, shape)
}"""

# A mask made from the length after a strided convolution, as in wav2vec 2.0.
MASK_AFTER_CONVOLUTION = """g (float[B,1,L] x, float[2,1,5] w) => (float[?,?,?] y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
    features = Conv<strides=[2]>(x, w)
    shape = Shape(features)
    frames = Gather(shape, two)
    positions = Range(zero, frames, one)
    weights = Cast<to=1>(positions)
    y = Mul(features, weights)
}"""

# Every second element is as many as a padded pool of stride 2 leaves, as in Swin's patch merging.
TWO_WAYS_TO_HALVE = """g (float[B,1,L] x) => (float[?,?,?] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] end = {9223372036854775807}> {
    even = Slice(x, zero, end, two, two)
    pooled = MaxPool<kernel_shape=[3], strides=[2], pads=[1, 1]>(x)
    y = Add(even, pooled)
}"""

# x / x[:, -1:], as in DETR's positions, and then a sum with x.
DIVIDED_BY_THE_LAST = """g (float[B,L] x) => (float[?,?] y)
    <int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
    tail = Slice(x, last, end, last)
    scaled = Div(x, tail)
    y = Add(scaled, x)
}"""

# Padding to a multiple of the window, as in Swin.
PADDED_TO_WINDOWS = """g (float[B,L] x) => (float[?,?,?] y)
    <int64[1] four = {4}, int64[3] zeros = {0, 0, 0}, int64[3] windows = {0, -1, 4}> {
    length = Shape<start=1>(x)
    over = Mod(length, four)
    short = Sub(four, over)
    missing = Mod(short, four)
    pads = Concat<axis=0>(zeros, missing)
    padded = Pad(x, pads)
    y = Reshape(padded, windows)
}"""

# The length after a stride, as the torch.export-based exporter computes it: (length - 1) / 4 + 1.
STRIDED_LENGTH = """g (float[B,1,L] x, float[8,1,7] w) => (float[?,?,?,?] y)
    <int64[1] one = {1}, int64[1] four = {4}, int64[1] last = {-1}> {
    features = Conv<strides=[4], pads=[3, 3]>(x, w)
    batch = Shape<end=1>(x)
    length = Shape<start=2>(x)
    shorter = Sub(length, one)
    steps = Div(shorter, four)
    frames = Add(steps, one)
    shape = Concat<axis=0>(batch, last, four, frames)
    y = Reshape(features, shape)
}"""

# A slice up to a product of sizes, as in SAM's windows.
SLICED_TO_A_PRODUCT = """g (float[B,L] x) => (float[?] y)
    <int64[1] zero = {0}, int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
    flat = Reshape(x, last)
    count = Shape(flat)
    whole = Slice(flat, zero, count)
    rest = Slice(whole, zero, end)
    y = Add(rest, flat)
}"""

STEPS_WITHOUT_AXES = """g (float[B,L] x) => (float[?,?] y)
    <int64[2] starts = {0, 1}, int64[2] ends = {2, 9}, int64[2] steps = {1, 3}> {
    y = Slice(x, starts, ends, "", steps)
}"""

SHAPE_AS_AN_INPUT = "g (float[24] x, int64[3] shape) => (float[?,?,?] y) { y = Reshape(x, shape) }"


def imported(model):
    return str(tmpatch.import_onnx(as_model(model)))


def test_a_computed_size_does_not_hide_the_others():
    assert "-> !torch.vtensor<[?,3,?],f32> attributes" in imported(COMPUTED_PADS)


@pytest.mark.parametrize(
    ("model", "most"),
    [(MASK_AFTER_CONVOLUTION, 0), (TWO_WAYS_TO_HALVE, 0), (SLICED_TO_A_PRODUCT, 0), (DIVIDED_BY_THE_LAST, 1)],
)
def test_equal_sizes_do_not_broadcast_at_run_time(model, most):
    assert imported(model).count("the shapes do not broadcast") <= most


def test_shape_chains():
    chains = COMPUTED_PADS, MASK_AFTER_CONVOLUTION, TWO_WAYS_TO_HALVE, DIVIDED_BY_THE_LAST, PADDED_TO_WINDOWS
    chains += STRIDED_LENGTH, SLICED_TO_A_PRODUCT, STEPS_WITHOUT_AXES
    cases = [make_case(model, dims={"B": b, "L": n}) for model in chains for b, n in ((1, 5), (2, 12))]
    x = np.arange(24, dtype=np.float32)
    cases.append(make_case(TWO_COMPUTED_SHAPES, {"x": x, "a": np.array([3]), "b": np.array([4])}))
    cases.append(make_case(DATA_BESIDE_CONSTANTS, {"x": np.array([2**63 - 1]), "any": x[:3, None]}))
    cases.append(make_case(SHAPE_AS_AN_INPUT, {"x": x, "shape": np.array([3, 2, -1])}))
    assert_all_match(cases)
