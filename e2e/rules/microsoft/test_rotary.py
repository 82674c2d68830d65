"""onnxruntime's rotary embeddings."""

from e2e.harness import assert_all_match
from e2e.nodes import drawn


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.RotaryEmbedding", "com.microsoft.MRotaryEmbedding"], 4))
