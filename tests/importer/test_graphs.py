"""Models as users have them: untidy graphs, local functions, pinned dims."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from tmpatch.errors import InvalidModel, TmpatchError, Unsupported
from tmpatch.importer import import_graph, load_model, parse_mlir

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
CHAIN = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Relu(x) b = Add(a, w) y = Neg(b) }"
DYNAMIC = "g (float[batch,?,3] x, float[batch,seq] m) => (float[batch,?,3] y) { y = Relu(x) }"


def model(text):
    return onnx.parser.parse_model(HEADER + text)


def asm(source, **options):
    module = import_graph(source, **options)
    module.operation.verify()
    return module.operation.get_asm(enable_debug_info=True, use_local_scope=True)


def run(source, **feeds):
    return onnxruntime.InferenceSession(load_model(source).SerializeToString()).run(None, feeds)


def test_untidy_model_gives_the_same_ir_and_is_not_changed():
    untidy = model(CHAIN)
    untidy.graph.node.reverse()
    untidy.graph.node.append(helper.make_node("Abs", ["x"], ["unused"]))
    untidy.graph.initializer.append(helper.make_tensor("spare", TensorProto.FLOAT, [], [1]))
    untidy.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [2]))
    untidy.opset_import[0].domain = untidy.graph.node[0].domain = "ai.onnx"
    before = untidy.SerializeToString()
    assert asm(untidy) == asm(before) == asm(load_model(untidy)) == asm(model(CHAIN))
    assert untidy.SerializeToString() == before


def test_a_node_waits_for_what_its_subgraphs_read():
    unsorted = model("""g (bool c, float[1] x) => (float[1] y) {
        y = If(c) <then_branch = t () => (float[1] a) { a = Neg(late) },
                   else_branch = e () => (float[1] b) { b = Abs(x) }>
        late = Add(x, x) }""")
    assert [node.op_type for node in load_model(unsorted).graph.node] == ["Add", "If"]


def test_names_are_unique_and_stay_text():
    named = model(CHAIN)
    named.graph.name = named.graph.node[0].name = named.graph.node[1].name = 'a"\n\x1b[31m/é'
    assert len({node.name for node in load_model(named).graph.node}) == 3
    text = asm(named)
    assert "\x1b" not in text and "@main" in text
    parse_mlir(text.encode())


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("torch-jit-export", '@"torch-jit-export"('),
        ("ONNX(a b)", '@"ONNX(a b)"('),
        ("exp", "@main("),
        ("ö" * 150, "@main("),
    ],
)
def test_the_function_has_the_graphs_name(name, symbol):
    named = model(CHAIN)
    named.graph.name = name
    assert symbol in asm(named).partition("%")[0]


def test_names_that_are_not_utf8():
    data = model(CHAIN.replace("w", "QQ")).SerializeToString().replace(b"QQ", b"\xe9\xff")
    assert "onnx.Add" in asm(data)
    assert run(data, x=np.float32([1, 1]))[0].tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Relu(ghost)", "reads 'ghost', which nothing defines"),
        ("a = Relu(x)", "nothing defines 'y'"),
        ("y = Relu(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Constant<value_int = 1, value_float = 2.0>()", "one value attribute"),
        ("y = Constant<value_int = 1.5>()", "not a value that Constant takes"),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(InvalidModel, match=message):
        import_graph(model(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_default_opset_is_needed_only_by_its_ops():
    header = '<ir_version: 10, opset_import: ["ai.onnx.ml" : 1]> g (float[2] x) => (float[2] y)'
    text = asm(onnx.parser.parse_model(header + "{ y = ai.onnx.ml.Binarizer(x) }"))
    assert f"opset_version = {onnx.defs.onnx_opset_version()} " in text
    assert '"onnx.ai.onnx.ml.Binarizer"' in text
    with pytest.raises(InvalidModel, match="imports no opset of the default domain"):
        import_graph(onnx.parser.parse_model(header + "{ y = Relu(x) }"))


def test_functions_are_inlined_with_their_attributes():
    calls = model(f"""g (float[2] x) => (float[2] y, float[2] z, float[2] same) {{
            y, same = local.Outer<slope = 0.5>(x)
            z = local.Leak(x) }}
        {FUNCTION} Outer <slope> (x) => (y, x) {{ t = local.Leak<a: float = @slope>(x) y = Add(t, t) }}
        {FUNCTION} Leak <a: float = 0.25> (x, low) => (y) {{
            t = LeakyRelu<alpha: float = @a>(x)
            y = Clip(t, low) }}""")
    assert '"onnx.local' not in asm(calls)
    assert [out.tolist() for out in run(calls, x=np.float32([-4, 3]))] == [[-4, 6], [-1, 3], [-4, 3]]


def nested_calls(levels, body):
    functions = [f"{FUNCTION} F{n} (x) => (y) {{ {body.format(f'local.F{n + 1}')} }}" for n in range(levels)]
    last = f"{FUNCTION} F{levels} (x) => (y) {{ y = Relu(x) }}"
    return model("g (float[2] x) => (float[2] y) { y = local.F0(x) }" + "\n".join([*functions, last]))


def test_function_limits():
    assert asm(nested_calls(99, "y = {0}(x)")).count("torch.operator") == 1
    with pytest.raises(Unsupported, match="limit of 100 levels"):
        import_graph(nested_calls(100, "y = {0}(x)"))
    with pytest.raises(Unsupported, match="limit of 1,000,000 nodes"):
        import_graph(nested_calls(40, "t = {0}(x) y = {0}(t)"))
    with pytest.raises(InvalidModel, match="'F0' is recursive"):
        import_graph(nested_calls(1, "y = local.F0(x)"))


def nested_ifs(levels):
    nested = model("g (bool c) => (bool y) { }")
    graph, output = nested.graph, "y"
    for level in range(levels):
        node = graph.node.add(op_type="If", input=["c"], output=[output])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        output = f"y{level}"
        graph.output.add(name=output)
    graph.node.add(op_type="Not", input=["c"], output=[output])
    return nested


def test_nesting_limit():
    assert asm(nested_ifs(30).SerializeToString()).count("onnx.If") == 30
    for source in (nested_ifs(31), nested_ifs(50).SerializeToString()):
        with pytest.raises(Unsupported, match="limit of 30 levels"):
            import_graph(source)


def test_dims_are_named_or_pinned():
    assert 'input_dims = [["batch", "", ""], ["batch", "seq"]]' in asm(model(DYNAMIC))
    assert "%arg1: !torch.vtensor<[?,7],f32>" in asm(model(DYNAMIC), dims={"seq": 7})
    text = asm(model(DYNAMIC), input_shapes={"x": (2, 5, None)})
    assert "%arg0: !torch.vtensor<[2,5,3],f32>" in text and "%arg1: !torch.vtensor<[2,?],f32>" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"btach": 1}}, "no input dim named 'btach'; it has 'batch', 'seq'"),
        ({"dims": {"batch": -2}}, "cannot have the size -2"),
        ({"input_shapes": {"z": [1]}}, "no input named 'z'"),
        ({"input_shapes": {"x": [1, 2]}}, "has rank 3"),
        ({"input_shapes": {"x": [1, 2, 4]}}, "has 4 where 3 is fixed"),
        ({"input_shapes": {"x": [1, 2, 3]}, "dims": {"batch": 2}}, "has 1 where 2 is fixed"),
    ],
)
def test_bad_pins(options, message):
    with pytest.raises(TmpatchError, match=message):
        import_graph(model(DYNAMIC), **options)


def test_inputs_that_torch_cannot_hold():
    unranked = model("g (float[] x) => (float[] y) { y = Relu(x) }")
    with pytest.raises(Unsupported, match=r"'x' has an unknown rank.*--input-shape"):
        import_graph(unranked)
    assert "(!torch.vtensor<[],f32>) -> !torch.vtensor<*,f32>" in asm(unranked, input_shapes={"x": ()})
    with pytest.raises(Unsupported, match=r"'x' has type map"):
        import_graph(model("g (map(int64, float) x) => (float[] y) { y = Identity(x) }"))
