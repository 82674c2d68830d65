"""Old models must survive an onnx in which every op has a version that no rule knows."""

import onnx
from onnx.defs import OpSchema

import tmpatch
from e2e.harness import as_model
from tmpatch.processes.isolate import isolated
from tmpatch.rewrite import schema

OLD_MODELS = [
    ("g (float[4] x) => (float[2] y) { y = Slice<starts=[1], ends=[3]>(x) }", 9),
    ("g (float[2,3] x) => (float[2,3] y) { a = Softmax(x) y = Clip<min=0.1>(a) }", 6),
    ("g (float[2,3] x, float[2] b) => (float[2,3] y) { y = Add<broadcast=1, axis=0>(x, b) }", 6),
    ("g (float[4] x) => (float[2] y, int64[2] i) { a = Pad<pads=[1, 1]>(x) y, i = TopK<k=2>(a) }", 9),
    (
        "g (float[2,2] x) => (float[2,2] y) { a = com.microsoft.Gelu(x) y = com.microsoft.FusedGemm(a, x) }",
        17,
    ),
    (
        """<ir_version: 8, opset_import: ["ai.onnx.ml" : 1]> g (float[1,2] x) => (float[1,1] y) <int64[1] i = {1}>
        { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }""",
        None,
    ),
]


def release_next_onnx():
    version = onnx.defs.onnx_opset_version() + 1
    for old in onnx.defs.get_all_schemas():
        if not old.domain:
            constraints = [(c.type_param_str, c.allowed_type_strs, "") for c in old.type_constraints]
            onnx.defs.register_schema(
                OpSchema(
                    old.name,
                    "",
                    version,
                    inputs=old.inputs,
                    outputs=old.outputs,
                    type_constraints=constraints,
                    attributes=list(old.attributes.values()),
                )
            )
    schema.newest_opsets.cache_clear()
    schema.find_schema.cache_clear()
    assert schema.find_schema("", "Slice", schema.newest_opsets()[""]).version == version


def test_old_models_give_the_same_ir():
    def before_and_after(_):
        models = [as_model(*each) for each in OLD_MODELS]
        before = [str(tmpatch.import_onnx(model)) for model in models]
        release_next_onnx()
        return before, [str(tmpatch.import_onnx(model)) for model in models]

    before, after = isolated(before_and_after, timeout=120).result("importing")
    assert before == after
