"""Running totals along an axis."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn
from e2e.values import INF, f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["CumSum", "CumProd", "LogCumSumExp"], 3))


def test_infinities_reversal_and_long_float16_rows():
    exclusive = "g (float[3] x) => (float[3] y) <int64 a = {0}> { y = CumSum<exclusive=1>(x, a) }"
    ones = np.ones(5000, np.float16)
    assert_all_match(
        [
            make_case(exclusive, {"x": f32(3, INF, 1)}, expected=f32(0, 3, INF)),
            case("CumSum", ones, np.int64(0), constants=[1], expected=np.arange(1, 5001).astype(np.float16)),
            case("CumSum", i64([1, 2], [3, 4]), np.int64(-1), reverse=1, expected=i64([3, 2], [7, 4])),
        ]
    )
