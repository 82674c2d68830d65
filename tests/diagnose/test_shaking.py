import numpy as np
import pytest

from tmpatch.diagnose.shaking import within_spread
from tmpatch.testing.compare import compare

WANT = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("ours", "oracles", "is_excused"),
    [
        (3e-3, 2e-3, True),
        (1.5e-3, 0.8e-3, True),  # The oracle is just inside the tolerance, and we are just outside.
        (1.5e-3, 1e-4, False),
        (1e-2, 2e-3, False),
        (np.nan, 1.0, False),
        (np.inf, 1.0, False),
    ],
)
def test_only_an_error_like_the_oracles_own_is_excused(ours, oracles, is_excused):
    got, other = WANT + np.float32(ours), WANT - np.float32(oracles)
    assert within_spread(got, WANT, [other], lambda x: compare(x, WANT)) == is_excused
