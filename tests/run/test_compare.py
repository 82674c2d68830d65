import numpy as np
import pytest

from tmpatch.testing.compare import compare, first_mismatch

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("got", "expected", "right"),
    [
        (np.float32([NAN, INF, -INF, 1.0005]), np.float32([NAN, INF, -INF, 1]), True),
        (np.float32([1.002]), np.float32([1]), False),
        (np.float16([1.002]), np.float16([1]), True),
        (np.float16([1.01]), np.float16([1]), False),
        (np.float32([NAN]), np.float32([1]), False),
        (np.float32([1]), np.float32([NAN]), False),
        (np.float32([3e38]), np.float32([INF]), False),
        (np.float32([-INF]), np.float32([INF]), False),
        (np.int64([2**62 + 1]), np.int64([2**62]), False),
        (np.int8([-1]), np.uint8([255]), True),
        (np.float64([1]), np.float32([1]), False),
        (np.float32([1]), np.float32(1), False),
        (np.zeros((0, 2)), np.zeros((0, 2)), True),
    ],
)
def test_verdict(got, expected, right):
    assert (not compare(got, expected).mismatch) == right


def test_the_worst_value_is_named():
    result = compare(np.float32([[1, 2.5], [7, 4]]), np.float32([[1, 2], [3, 4]]))
    assert result.mismatch == "2 of 4 values differ; at [1, 0] got 7.0, expected 3.0"
    assert (result.max_abs_error, result.max_rel_error) == (4, pytest.approx(4 / 3))


def test_a_missing_output_is_a_mismatch():
    assert first_mismatch([], [np.float32(1)]) == "got 0 outputs, expected 1"
