"""GatedDeltaNet."""

import numpy as np

from e2e.harness import assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, contrib, floats


def test_as_the_genai_builder_writes_it():
    """The queries are so short that the epsilon of their norm shows."""
    q, k, v, gate = floats(2, 3, 1, 4) * 1e-6, floats(2, 3, 1, 4, seed=1), floats(2, 3, 2, 5), floats(2, 3, 2)
    inputs = q, k, v, None, gate, -gate, floats(2, 2, 5, 4), floats(2), floats(2, seed=1)
    options = {"gate_activation": "qwen", "beta_activation": "sigmoid", "qk_l2_norm": 1, "outputs": 2}
    dynamic = {position: ["batch", "tokens", *inputs[position].shape[2:]] for position in (0, 1, 2, 4, 5)}
    assert_all_match([contrib("GatedDeltaNet", *inputs, dynamic=dynamic, **options)])


def test_ragged_batches_are_refused():
    inputs = [*[floats(3, 1, 4)] * 3, np.int32([0, 1, 3])]
    assert_refused(single_node("GatedDeltaNet", inputs, update_rule="linear", **MICROSOFT)[0], "cu_seqlens")
