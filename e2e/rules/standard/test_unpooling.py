"""Ops that put the contents of windows back into an image."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn, floats


def test_drawn_forms():
    assert_all_match(drawn(["Col2Im", "MaxUnpool"], 2))


def test_col2im():
    image, block = np.array([5, 5]), np.array([2, 2])
    options = {"strides": [1, 3], "dilations": [2, 1]}
    cases = [case("Col2Im", floats(1, 8, 6), image, block, constants=each, **options) for each in ((), (2,))]
    assert_all_match([*cases, case("Col2Im", floats(1, 4, 16), image, block, constants=(1, 2))])
