"""LinearAttention."""

from e2e.harness import assert_all_match, single_node
from e2e.nodes import drawn, floats, op_count


def test_drawn_forms():
    assert_all_match(drawn(["LinearAttention"], 4))


def test_ir_does_not_grow_with_the_sequence():
    def count(length):
        inputs = [floats(1, length, 8)] * 3
        return op_count(
            single_node(
                "LinearAttention",
                inputs,
                opset=27,
                q_num_heads=2,
                kv_num_heads=2,
                update_rule="linear",
                outputs=2,
            )[0]
        )

    assert count(64) == count(4096)
