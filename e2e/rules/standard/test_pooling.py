"""Ops that reduce each window to one number."""

from e2e.harness import assert_all_match, assert_left_to_stock, single_node
from e2e.nodes import case, drawn, floats


def test_drawn_forms():
    assert_all_match(
        drawn(
            ["MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "LRN"],
            2,
        )
    )


def test_pools():
    x, options = (
        floats(1, 2, 8),
        {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
    )
    assert_all_match(
        [
            # The last window hangs over the end, and that part is not counted.
            case("AveragePool", x, oracle="onnxruntime", pads=[0, 0], **options),
            case("AveragePool", x, oracle="onnxruntime", dilations=[2], **options),
            case(
                "MaxPool", floats(2, 2, 3, 4), kernel_shape=[2, 2], outputs=2, storage_order=1, dynamic=True
            ),
            case("LRN", floats(1, 5, 2, 2), size=3, alpha=2.0, dynamic=True),
        ]
    )


def test_uneven_pads_under_iree():
    assert_all_match(
        [
            case("MaxPool", floats(1, 2, 4, 4), kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
        ],
        to="iree",
    )


def test_the_layers_of_ordinary_networks_are_left_to_stock():
    x, batch = floats(1, 4, 8, 8), {0: ["batch", 4, 8, 8]}
    for op, inputs, attributes in [
        ("MaxPool", [x], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ("GlobalAveragePool", [x], {}),
    ]:
        assert_left_to_stock(single_node(op, inputs, dynamic=batch, **attributes)[0])
