"""What the engine promises to a pass, and the built-in ones that only the IR shows."""

import numpy as np
import pytest
from onnx import numpy_helper

import tmpatch
from e2e.harness import as_model, assert_matches, import_and_rewrite
from tmpatch import ops
from tmpatch.backends.mlir.pipeline import all_ops
from tmpatch_passes.targets.linalg import linalg

LOOP = """g (float[N,3] x, int64 n) => (float[N,3] y) <bool c = {1}> { r = Reciprocal(x)
    y = Loop(n, c, r) <body = b (int64 i, bool go, float[N,3] s) => (bool more, float[N,3] t)
        { more = Identity(go) t = Reciprocal(s) }> }"""


def names(module):
    named = (
        op.attributes["name"].value if op.name == "torch.operator" else op.name for op in all_ops(module)
    )
    return [name.removeprefix("torch.") for name in named]


def with_weights(text, **shapes):
    model, random = as_model(text), np.random.default_rng(0)
    for name, (shape, dtype) in shapes.items():
        model.graph.initializer.append(
            numpy_helper.from_array(random.uniform(1, 9, shape).astype(dtype), name)
        )
    return model


def test_a_pass_replaces_ops_also_inside_loops():
    def by_logarithms(function):
        for call in function.calls():
            if call.name == "aten.div.Tensor" and call.result.dtype.is_float:
                a, b = call.tensors
                function.replace(call, ops.exp(ops.log(a) - ops.log(b)))

    target = linalg.derive("logs", passes=[by_logarithms])
    found = names(tmpatch.import_onnx(as_model(LOOP), target=target))
    assert found.count("aten.exp") == 2 and "aten.div.Tensor" not in found
    assert_matches(LOOP, {"x": np.full((2, 3), 4, np.float32), "n": np.array(2)}, to=target)


def test_a_pass_sees_users_and_can_expand_a_node():
    def expand_shared(function):
        function.expand({call for call in function.calls() if len(function.users(call.result)) > 1})

    model = as_model("g (float[2] x) => (float[2] a, float[2] y) { [first] a = Exp(x) y = Exp(a) }")
    module, report = import_and_rewrite(model, target=linalg.derive("t", passes=[expand_shared]))
    assert [name for name in names(module) if name.lower().endswith("exp")] == ["aten.exp", "onnx.Exp"]
    assert [rewrite.node.name for rewrite in report.rewrites] == ["first"]


def test_a_pass_that_raises_blocks_the_node_that_it_was_at():
    def broken(function):
        for call in function.calls():
            function.replace(call, call.tensors[0].to(ops.I32))

    model = as_model("g (float[2] x) => (float[2] y) { [only] y = Exp(x) }")
    with pytest.raises(
        tmpatch.RewriteError, match=r"only: .*broken: .*int32\[2\] cannot replace float32\[2\]"
    ):
        tmpatch.import_onnx(model, target=linalg.derive("t", passes=[broken]))


def test_arithmetic_on_weights_is_folded():
    text = "g (float[N,200] x) => (float[] y) { s = Mul(w, k) t = Transpose(s) y = MatMul(x, t) }"
    model = with_weights(text, w=((100, 200), np.float32), k=((100, 1), np.float32))
    found = names(tmpatch.import_onnx(model, target="linalg"))
    assert found == ["vtensor.literal", "onnx.MatMul", "func.return", "func.func", "builtin.module"]
    assert_matches(model, dims={"N": 2}, to="linalg")


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("k = Constant<value = float {0.5}>() t = DequantizeLinear(w, k) y = MatMul(x, t)", np.int8),
        ("t = Cast<to = 1>(w) y = MatMul(x, t)", np.float16),
        ("t = Transpose(w) a = MatMul(x, t) y = MatMul(a, w)", np.float32),
    ],
)
def test_folding_neither_widens_a_weight_nor_stores_one_twice(body, dtype):
    model = with_weights(f"g (float[1,200] x) => (float[] y) {{ {body} }}", w=((200, 200), dtype))
    text = tmpatch.import_onnx(model, target="linalg", expand="all").operation.get_asm()
    assert 1 < len(text) / (2 * 200 * 200 * np.dtype(dtype).itemsize) < 1.2


def test_a_pass_sees_the_models_nodes_and_can_refuse_several():
    def without_slopes(function):
        for node in function.nodes():
            if node.op == "LeakyRelu" and node.attributes["alpha"] == 0:
                function.replace(node, ops.onnx("Relu", *node.inputs))
            elif node.op == "LeakyRelu":
                function.refuse("it has a slope")

    target = linalg.derive("flat", without=linalg.passes, passes=[without_slopes])
    text = "g (float[3] x) => (y) { [a] a = LeakyRelu<alpha=A>(x) [b] y = LeakyRelu<alpha=A>(a) }"
    found = names(tmpatch.import_onnx(as_model(text.replace("A", "0.0")), target=target))
    assert found.count("onnx.Relu") == 2 and "onnx.LeakyRelu" not in found
    _, report = import_and_rewrite(as_model(text.replace("A", "0.5")), target=target)
    assert [(each.node.name, each.node.op, each.message) for each in report.blockers] == [
        (name, "LeakyRelu", "it has a slope") for name in "ab"
    ]
