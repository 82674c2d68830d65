"""The kinds of wrong number that IREE gives, on the portable IR and with the kernels."""

import numpy as np
import pytest

from e2e.harness import assert_all_match, assert_matches, assert_stock_goes_wrong, make_case
from tmpatch.testing.compare import Tolerance

pytest.importorskip("iree.compiler")

on_both = pytest.mark.parametrize("to", ["iree", "iree-cpu"])

SUMS = """g (int64[3,21] ids, bool[3,W] mask, float[3,21] x, int32[21,2] w) => (a, b, c, d, e, f)
    <int64 zero = {0}, int64 unit = {1}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {99}, bool yes = {1}> {
    none = Mul(ids, zero) ones = Add(none, unit) a = ReduceSum(ones, one)
    all = Or(mask, yes) counted = Cast<to=7>(all) b = ReduceSum(counted, one)
    shape = Shape(x) fill = ConstantOfShape<value=float[1] {1}>(shape) odd = Slice(fill, one, end, one, two)
    c = ReduceSum(odd, one)
    reals = Cast<to=11>(ones) d = ReduceMean(reals, one) e = Softmax(reals)
    narrow = Cast<to=6>(ones) same = Equal(w, w) twin = Cast<to=6>(same) f = MatMul(narrow, twin) }"""
GATHERS = """g (float[9,5] table, int64[3,4] ids, bool[3,4,5] mask, int8[4,4,4] x) => (a, b, c, d)
    <int64[3] pick = {2, 0, 1}, float[3] scales = {1, 1, 1.5}, int64[1] last = {-1}, int64[1] first = {-99}> {
    rows = Gather(table, ids) w = Cast<to=1>(mask) p = Mul(rows, w)
    t = Transpose<perm=[2,0,1]>(p) a = Gather<axis=2>(t, pick)
    q = Mul(p, w) u = Transpose<perm=[1,2,0]>(q) b = Resize(u, "", scales)
    wide = Cast<to=7>(x) upper = Trilu(wide) v = Transpose<perm=[2,0,1]>(upper) c = Gather<axis=2>(v, pick)
    real = Cast<to=11>(x) lower = Trilu<upper=0>(real) s = Transpose<perm=[1,2,0]>(lower)
    d = Slice(s, last, first, last, last) }"""


@on_both
def test_sums_of_what_folds_to_a_constant(to):
    assert_matches(SUMS, dims={"W": 37}, to=to)


@on_both
def test_gathers_from_what_is_widened_and_permuted(to):
    assert_matches(GATHERS, to=to)


@pytest.mark.parametrize(
    "text",
    [
        """g (int64[3,21] ids) => (int64[3,1] y) <int64 zero = {0}, int64 unit = {1}, int64[1] one = {1}> {
        none = Mul(ids, zero) ones = Add(none, unit) y = ReduceSum(ones, one) }""",
        """g (float16[4,4,4] x) => (float[4,4,2] y) <int64[2] pick = {3, 1}> {
        w = Cast<to=1>(x) p = Trilu(w) t = Transpose<perm=[2,0,1]>(p) y = Gather<axis=2>(t, pick) }""",
    ],
    ids=["hide_constants_from_sums", "hide_permutations_from_gathers"],
)
def test_the_pass_is_still_needed(text):
    assert assert_stock_goes_wrong(text, to="iree").status == "wrong"


@on_both
def test_angles_of_any_size(to):
    sizes = 10 ** np.random.default_rng(0).uniform(-30, 38.5, 2000)
    nearest_to_a_pole = 16367173 * 2.0**72
    x = np.float32([*sizes, *np.arange(0, 20000, 7) * np.pi / 2, nearest_to_a_pole, np.inf, np.nan])
    x = np.concatenate([x, -x])
    with np.errstate(invalid="ignore"):
        expected = [formula(np.float64(x)).astype(np.float32) for formula in (np.sin, np.cos, np.tan)]
    text = "g (float[N] x) => (s, c, t) { s = Sin(x) c = Cos(x) t = Tan(x) }"
    assert_matches(text, {"x": x}, expected=expected, tolerance=Tolerance(rtol=1e-6, atol=0), to=to)


def test_a_guard_on_expanded_indices_compiles():
    text = """g (float[B,20,8] x, int64[B,K] i) => (y) <int64[1] last = {2}, int64[3] shape = {1, 1, 8}> {
        u = Unsqueeze(i, last) e = Expand(u, shape) y = GatherElements<axis=1>(x, e) }"""
    assert_all_match([make_case(text)], to="iree")


def test_a_compiled_bit_cast_keeps_every_bit():
    text = """g (float[N] x, uint16[3] h) => (int32[N] bits, uint16[3] again, uint32[2] known)
        <float[2] k = {-1, 2}> { bits = BitCast<to=6>(x) f = BitCast<to=10>(h) again = BitCast<to=4>(f)
        known = BitCast<to=12>(k) }"""
    bits, halves = np.int32([-1, 0x7F800001, 1, 0x3F800000]), np.uint16([0xFFFF, 0x7C01, 1])
    expected = [bits, halves, np.float32([-1, 2]).view(np.uint32)]
    assert_matches(
        text, {"x": bits.view(np.float32), "h": halves}, expected=expected, opset=26, to="iree-cpu"
    )


def test_real_powers_of_integers_are_not_cut_short():
    feeds = {"x": np.int64([4, -3, 3, 49, 2, 2]), "e": np.float32([3, 3, 30, 0.5, 1.5, -1])}
    text = "g (int64[6] x, float[6] e) => (y) { y = Pow(x, e) }"
    assert_matches(text, feeds, expected=np.int64([64, -27, 3**30, 7, 2, 0]), to="iree-cpu")


def test_a_kernel_reads_a_folded_fill_as_its_weights():
    """The zero point of the weights is met by a convolution with ones."""
    text = """g (uint8[1,2,3,4] x, uint8[1,2,1,3] w) => (y) <uint8 a = {63}, uint8 b = {220}> {
        y = ConvInteger(x, w, a, b) }"""
    assert_matches(text, to="iree-cpu")


def test_a_pattern_beside_a_branch_that_passes_its_operand_on():
    text = """g (float[2,4] x, bool c) => (float[2,4] y) { t = Tanh(x)
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Identity(t) },
                   else_branch = b () => (float[?,?] q) { s = Sigmoid(t) q = Mul(s, t) }> }"""
    assert_matches(text, to="iree-cpu")
