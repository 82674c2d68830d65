"""Strings, maps, sequences, optionals and narrow types as a graph's inputs and outputs."""

import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused, make_case
from tmpatch.backends.iree.tools import has_iree
from tmpatch.cli.main import main
from tmpatch.diagnose.datasets import read_data, write_data_set
from tmpatch.graph.dtype import BY_CODE
from tmpatch.testing.compare import compare

needs_iree = pytest.mark.skipif(not has_iree(), reason="needs IREE")

# As scikit-learn's exporter writes a pipeline: encoded columns, a classifier, and ZipMap.
PIPELINE = """g (string[N,1] city, float[N,1] age) => (string[N] label, seq(map(string, float)) scores)
    <int64[2] flat = {-1, 2}> {
    hot = ai.onnx.ml.OneHotEncoder<cats_strings=["Oslo", "Köln"]>(city)
    columns = Reshape(hot, flat)
    features = Concat<axis=1>(columns, age)
    class, raw = ai.onnx.ml.LinearClassifier<classlabels_strings=["no", "maybe", "yes"], post_transform="SOFTMAX",
        coefficients=[3.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 1.0], intercepts=[0.0, 0.0, 0.0]>(features)
    label = Identity(class)
    scores = ai.onnx.ml.ZipMap<classlabels_strings=["no", "maybe", "yes"]>(raw) }"""
ROWS = {
    "city": np.array([["Köln"], ["Rome"], ["Oslo"]], object),
    "age": np.array([[1], [2], [-1]], np.float32),
}
STUMP = """nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values=[0.0, 0.0, 0.0], nodes_truenodeids=[1, 0, 0],
    nodes_falsenodeids=[2, 0, 0], class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 0],
    class_weights=[-1.0, 2.0], post_transform="LOGISTIC" """
WORDS = {"x": np.array(["b", "", "unseen", "a"], object)}
NUMBERS = {"x": np.array([2, 0, 7, 1])}


def floats(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float32) for shape in shapes]


def case(text, feeds=None, ml=1):
    return make_case(text, feeds, opset={"": 18, "ai.onnx.ml": ml}, oracle="onnxruntime")


def encoder(call, given, result, ml=1):
    text = f"g ({given}[4] x) => ({result}[4] y) {{ y = ai.onnx.ml.{call}(x) }}"
    return case(text, WORDS if given == "string" else NUMBERS, ml)


def test_labels_and_encoders():
    trees = f"""g (float[8,1] x) => ({{0}}[8] y, seq(map({{0}}, float)) z) {{{{
        y, p = ai.onnx.ml.TreeEnsembleClassifier<{STUMP}, {{1}}>(x) z = ai.onnx.ml.ZipMap<{{1}}>(p) }}}}"""
    categories = 'CategoryMapper<cats_strings=["a", "b", "a"], cats_int64s=[1, 2, 0], default_int64=9>'
    assert_all_match(
        [
            case(PIPELINE, ROWS),
            case(trees.format("string", 'classlabels_strings=["z", "a"]')),
            case(trees.format("int64", "classlabels_int64s=[0, 1]")),
            case(
                "g (float[2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[5, 3]>(x) }"
            ),
            encoder(categories, "string", "int64"),
            encoder(categories, "int64", "string"),
            encoder('LabelEncoder<classes_strings=["a", "b"]>', "string", "int64"),
            encoder('LabelEncoder<classes_strings=["a", "b"], default_string="?">', "int64", "string"),
            encoder('LabelEncoder<keys_strings=["a", ""], values_floats=[0.5, 2.0]>', "string", "float", 2),
            encoder(
                'LabelEncoder<keys_strings=["a", "b"], values_strings=["b", "c"]>', "string", "string", 2
            ),
            encoder(
                'LabelEncoder<keys_int64s=[7], values_tensor=string[1] {"s"}, default_tensor=string[1] {"d"}>',
                "int64",
                "string",
                4,
            ),
        ]
    )


def test_strings_that_are_moved_and_compared():
    imputed = """g (string[4] x) => (string[4] y) <string blank = {""}> {
        filler = Constant<value_string="missing">() lacks = Equal(x, blank) y = Where(lacks, filler, x) }"""
    branches = """g (string[4] x, bool c) => (string[?] y) { y = If(c) <
        then_branch = t () => (string[8] p) { p = Concat<axis=0>(x, x) },
        else_branch = e () => (string[1] q) { q = Constant<value=string[1] {"none"}>() }> }"""
    pair = "g (string[4] x, string[1] z) => (bool[4] y) { y = Equal(x, z) }"
    round_trip = "g (int32[4] x) => (int8[4] y) { s = Cast<to=8>(x) y = Cast<to=3>(s) }"
    assert_all_match(
        [
            make_case(imputed, WORDS, opset=19),
            *(make_case(branches, WORDS | {"c": np.array(c)}) for c in (True, False)),
            make_case(pair, WORDS | {"z": np.array(["unseen"], object)}, opset=19),
            make_case(round_trip, {"x": np.array([-3, 0, 300, 7], np.int32)}),
        ]
    )


RAGGED = """g (seq(float[?,2,?]) x) => (seq(float[?,2,?]) y, float[?,2,?] z) <int64 last = {-1}> {
    y = SequenceMap(x) <body = negate (float[?,2,?] p) => (float[?,2,?] q) { q = Neg(p) }> z = SequenceAt(x, last) }"""
ANY_RANK = """g (seq(float[]) x, float[2] t, int64 i) => (seq(float[]) y, float[?,?] z) {
    longer = SequenceInsert(x, t, i) y = SequenceErase(longer) z = SequenceAt(x, i) }"""
OPTIONAL = """g (optional(float[?]) x, optional(seq(uint8[2])) s) => (bool has, optional(float[?]) y,
    optional(seq(uint8[2])) t) { has = OptionalHasElement(x) y = Identity(x) t = Identity(s) }"""


def test_sequences_and_optionals():
    same = "g (seq(float[{0}]) x) => (seq(float[{0}]) y) {{ y = Identity(x) }}"
    empty = """g (float x) => (optional(float[2,?]) y, seq(int32[]) s)
        { y = Optional<type=float[2,?]>() s = SequenceEmpty<dtype=6>() }"""
    (t,) = floats(2)
    assert_all_match(
        [
            case(RAGGED, {"x": floats((1, 2, 3), (0, 2, 1), (4, 2, 2))}),
            case(ANY_RANK, {"x": floats((), (2, 3), (1, 2, 2), 0), "t": t, "i": np.array(1)}),
            *(case(same.format(dims), {"x": []}) for dims in ("", "2", "?,?")),
            case(OPTIONAL, {"x": t, "s": [np.array([200, 1], np.uint8)]}),
            case(OPTIONAL, {"x": None, "s": None}),
            case(empty),
        ]
    )


def test_reading_an_item_needs_its_rank():
    text = "g (seq(float[]) x, int64 i) => (float[] y) { y = SequenceAt(x, i) }"
    assert_refused(text, "--input-shape")
    assert tmpatch.verify(as_model(text), {"x": floats((1, 2), (3, 1)), "i": np.array(1)}).ok


def test_every_code_of_every_narrow_type():
    cases = []
    for dtype in BY_CODE.values():
        if dtype.is_narrow and dtype.code in onnx.TensorProto.DataType.values():
            x = np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)
            model = as_model(
                "g (float[N] x) => (float[N] y, float[N] z) { y = Cast<to=1>(x) z = Cast<to=1>(x) }"
            )
            model.opset_import[0].version = min(onnx.defs.onnx_opset_version(), 28)
            for value in (model.graph.input[0], model.graph.output[1]):
                value.type.tensor_type.elem_type = dtype.code
            model.graph.node[1].attribute[0].i = dtype.code
            cases.append(make_case(model, {"x": x}, expected=[x.astype(np.float32), x], name=dtype.name))
    assert_all_match(cases)


def test_the_ir_describes_its_values():
    (function,) = tmpatch.import_onnx(as_model(PIPELINE)).body.operations
    stated = json.loads(function.attributes["torch.onnx_meta.interface"].value)
    assert (stated["version"], stated["strings"]) == (1, ["no", "maybe", "yes", "Oslo", "Köln"])
    assert [value["kind"] for value in stated["inputs"] + stated["outputs"]] == [
        "codes",
        "tensor",
        "codes",
        "maps",
    ]


@pytest.mark.parametrize(
    ("got", "expected", "words"),
    [
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "at [1] got b, expected c"),
        ([{"a": 0.5}], [{"b": 0.5}], "map of ['a']"),
        ([{"a": 0.5}], [{"a": 0.75}], "got 0.5, expected 0.75"),
        ([np.ones(2), np.ones(1)], [np.ones(1), np.ones(2)], "[float64[2], float64[1]]"),
        (None, [], "got empty optional"),
    ],
)
def test_what_differs_is_found(got, expected, words):
    assert words in compare(got, expected).mismatch
    assert not compare(got, got).mismatch


def test_data_sets_hold_sequences_and_optionals(tmp_path):
    model, feeds = as_model(OPTIONAL, 18), {"x": None, "s": [np.array([2, 1], np.uint8)]}
    expected = [np.array(False), *feeds.values()]
    write_data_set(tmp_path / "data", model, feeds, expected)
    np.testing.assert_equal(read_data(model, tmp_path / "data"), (feeds, expected))


def test_verify_makes_up_labels_and_sequences():
    for text in (PIPELINE, RAGGED):
        result = tmpatch.verify(as_model(text))
        assert result.ok and result.oracle == "onnxruntime" and len(result.runs) == 3


def test_a_wrong_sequence_is_traced_to_its_node():
    rules = tmpatch.RuleSet("wrong", "Neg does nothing")
    rules.rule("Neg", 13)(lambda x: x)
    result = tmpatch.verify(as_model(RAGGED), rules=[rules])
    assert (result.status, result.divergence.op) == ("wrong", "SequenceMap")


@needs_iree
def test_a_compiled_file_answers_as_onnxruntime(tmp_path):
    model, source, vmfb = as_model(PIPELINE), str(tmp_path / "model.onnx"), str(tmp_path / "model.vmfb")
    onnx.save(model, source)
    tmpatch.compile(source, vmfb)
    ours, theirs = tmpatch.Session(vmfb), onnxruntime.InferenceSession(source)
    for side in ("get_inputs", "get_outputs"):
        described = [[(v.name, v.type, v.shape) for v in getattr(each, side)()] for each in (ours, theirs)]
        assert described[0] == described[1]
    labels, scores = theirs.run(None, ROWS)
    for cities in (ROWS["city"], ROWS["city"].astype(str), ROWS["city"].tolist()):
        got = ours.run(None, ROWS | {"city": cities})
        assert got[0].dtype == object and got[0].tolist() == labels.tolist()
        assert got[1] == [pytest.approx(row, rel=1e-5) for row in scores]
        assert list(got[1][0]) == list(scores[0])
    with pytest.raises(tmpatch.InvalidInput, match="takes strings"):
        ours.run(None, ROWS | {"city": np.zeros((3, 1), np.int64)})
    np.savez(tmp_path / "rows.npz", city=ROWS["city"].astype(str), age=ROWS["age"])
    assert main(["verify", source, "--vmfb", vmfb, "--inputs", str(tmp_path / "rows.npz")]) == 0


@needs_iree
def test_a_session_takes_lists_and_none():
    text = """g (optional(float[?]) x, seq(int32[?]) s, int4[?] n) => (optional(float[?]) y, seq(int32[?]) t, int4[?] m)
        { y = Identity(x) t = Identity(s) m = Identity(n) }"""
    session = tmpatch.Session(as_model(text, 21))
    n = np.array([-8, 7, -1], ml_dtypes.int4)
    for x, s in ((floats(2)[0], [np.array([1, 2], np.int32), np.array([3], np.int32)]), (None, [])):
        np.testing.assert_equal(session.run(None, {"x": x, "s": s, "n": n}), [x, s, n])
    assert session.run(["y"], {"s": [], "n": n}) == [None]
    with pytest.raises(tmpatch.InvalidInput, match="item 1 of input 's' has rank 2"):
        session.run(None, {"s": [[1], [[1]]], "n": n})
