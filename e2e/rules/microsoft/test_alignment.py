"""The ops with which onnxruntime's export of Whisper aligns tokens with the audio."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import contrib, floats


def test_windows_and_a_path_with_ties():
    assert_all_match(
        [
            contrib("UnfoldTensor", floats(2, 8, 3), dim=1, size=3, step=2, dynamic=True),
            contrib("DynamicTimeWarping", np.rint(floats(5, 9) * 2), dynamic=True),
        ]
    )
