"""Where an oracle contradicts the spec, or our choice where the spec is silent. It is not asked about such a model."""

import numpy as np

from tmpatch.testing import Node, OracleFault


def _given(node: Node, position: int) -> bool:
    return position < len(node.operands) and bool(node.operands[position])


def _sets(node: Node, *names: str) -> bool:
    return any(node.attributes.get(name) for name in names)


def _holds(node: Node, test: np.ufunc) -> bool:
    data = node.inputs[0]
    return data is not None and bool(test(data.astype(np.float64)).any())


def _gives_subnormals(node: Node) -> bool:
    """Whether a Softmax may: e**-87 is float32's least normal number, and e**-104 rounds to 0."""
    logits = node.inputs[0]
    if logits is None or logits.dtype == np.float64 or not np.isfinite(logits).any():
        return False
    finite = logits[np.isfinite(logits)].astype(np.float64)
    gaps = finite.max() - finite
    return bool(((gaps > 80) & (gaps < 110)).any())


def _type(node: Node, position: int) -> np.dtype | None:
    return getattr(node.inputs[position], "dtype", None)


def _shape(node: Node, position: int) -> tuple[int, ...]:
    return getattr(node.inputs[position], "shape", ())


def _model(opset: int, graph: str, ml: int = 1) -> str:
    return f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : {ml}]> {graph}'


_LOGISTIC_TREE = _model(
    21,
    """g (float[1,1] x = {0}) => (y) {
        y = ai.onnx.ml.TreeEnsemble<post_transform=2, n_targets=2, tree_roots=[0], nodes_modes=uint8[1] {0},
            nodes_featureids=[0], nodes_splits=float[1] {0}, nodes_truenodeids=[0], nodes_trueleafs=[1],
            nodes_falsenodeids=[0], nodes_falseleafs=[1], leaf_targetids=[0], leaf_weights=float[1] {1}>(x) }""",
    ml=5,
)

FAULTS = [
    OracleFault(
        "reference",
        "Softmax LogSoftmax Hardmax",
        "before opset 13, the axes from `axis` on count as one",
        lambda node: node.version < 13,
        witness=_model(11, "g (float[1,2,2] x = {0, 0, 0, 0}) => (y) { y = Softmax<axis=1>(x) }"),
        right=[0.25, 0.25, 0.25, 0.25],
    ),
    OracleFault(
        "onnxruntime",
        "Softmax",
        "on some CPUs, a subnormal probability is 0, so that its logarithm is infinite",
        _gives_subnormals,
        witness=_model(13, "g (float[2] x = {0, -88}) => (y) { p = Softmax(x) y = Log(p) }"),
        right=[0, -88],
    ),
    OracleFault(
        "reference",
        "BatchNormalization",
        "before opset 14, a node with one output uses the given statistics",
        lambda node: node.version < 14,
        witness=_model(
            9,
            """g (float[2,1] x = {1, 3}, float[1] one = {1}, float[1] zero = {0}) => (y) {
              y = BatchNormalization<epsilon=0.0>(x, one, zero, zero, one) }""",
        ),
        right=[1, 3],
    ),
    OracleFault(
        "reference",
        "RNN GRU LSTM",
        "it ignores sequence_lens, clip, activations and input_forget",
        lambda node: _given(node, 4) or _sets(node, "clip", "activations", "input_forget"),
        witness=_model(
            14,
            """g (float[1,1,1] x = {2}, float[1,1,1] w = {1}) => (y) {
              y = RNN<hidden_size=1, clip=0.5>(x, w, w) }""",
        ),
        right=[0.462117],
    ),
    OracleFault(
        "reference",
        "Loop",
        "an absent condition means true, and scan outputs are stacked on a new axis",
        lambda node: not _given(node, 1) or node.outputs > len(node.operands) - 2,
        witness=_model(
            16,
            """g (int64 n = {2}, float[1] x = {1}) => (y) {
              y = Loop(n, "", x) <body = b (int64 i, bool go, float[1] s) => (bool more, float[1] t) {
                  more = Identity(go)
                  t = Add(s, s) }> }""",
        ),
        right=[4],
    ),
    OracleFault(
        "reference",
        "SequenceInsert",
        "a position equal to the length appends",
        lambda node: _given(node, 2),
        witness=_model(
            11,
            """g (float[1] a = {1}, float[1] b = {2}) => (y) <int64 end = {1}> {
              one = SequenceConstruct(a)
              two = SequenceInsert(one, b, end)
              y = ConcatFromSequence<axis=0>(two) }""",
        ),
        right=[1, 2],
    ),
    OracleFault(
        "reference",
        "AveragePool",
        "before opset 7, padding does not count",
        lambda node: node.version < 7,
        witness=_model(
            6,
            """g (float[1,1,2] x = {2, 4}) => (y) {
              y = AveragePool<kernel_shape=[2], pads=[1, 0]>(x) }""",
        ),
        right=[2, 3],
    ),
    OracleFault(
        "reference",
        "MaxPool",
        "it misplaces padding, and its indices do not count from the whole tensor's start",
        lambda node: node.outputs > 1 or _sets(node, "pads") or "SAME" in node.attributes.get("auto_pad", ""),
        witness=_model(
            12,
            """g (float[1,2,2] x = {1, 2, 4, 3}) => (y) {
              largest, y = MaxPool<kernel_shape=[2]>(x) }""",
        ),
        right=[1, 2],
    ),
    OracleFault(
        "reference",
        "ConvTranspose",
        "each group has its own part of the bias",
        lambda node: node.attributes.get("group", 1) > 1 and _given(node, 2),
        witness=_model(
            11,
            """g (float[1,2,1] x = {0, 0}, float[2,1,1] w = {1, 1}, float[2] bias = {1, 2}) => (y) {
              y = ConvTranspose<group=2>(x, w, bias) }""",
        ),
        right=[1, 2],
    ),
    OracleFault(
        "reference",
        "QLinearConv",
        "a scale per channel applies along axis 1 at every rank",
        lambda node: _shape(node, 4) not in ((), (1,)) and len(_shape(node, 0)) != 4,
        witness=_model(
            10,
            """g (uint8[1,1,2] x = {1, 2}, uint8[2,1,1] w = {1, 1}, float[2] each = {1, 2},
                  float s = {1}, uint8 z = {0}) => (y) {
              y = QLinearConv(x, s, z, w, each, z, s, z) }""",
        ),
        right=[1, 2, 2, 4],
    ),
    OracleFault(
        "reference",
        "QLinearConv",
        "quantising rounds a tie to even before it adds the zero point, which matters if that is odd",
        lambda node: node.inputs[7] is not None and (node.inputs[7] % 2).any(),
        witness=_model(
            10,
            """g (uint8[1,1,1,1] x = {1}, float s = {1}, uint8 z = {0}, float two = {2}, uint8 odd = {1}) => (y) {
              y = QLinearConv(x, s, z, x, s, z, two, odd) }""",
        ),
        right=[1],
    ),
    OracleFault(
        "onnxruntime",
        "CastLike",
        "round_mode applies as in Cast, and is not always up",
        lambda node: node.attributes.get("round_mode", "up") != "up",
        witness=_model(
            24,
            """g (float[1] x = {3}) => (y) {
              like = Cast<to=24>(x)
              power = CastLike<round_mode="down">(x, like)
              y = Cast<to=1>(power) }""",
        ),
        right=[2],
    ),
    OracleFault(
        "reference",
        "RoiAlign",
        "before opset 16, coordinates are not shifted by half a pixel",
        lambda node: node.version < 16,
        witness=_model(
            10,
            """g (float[1,1,1,4] x = {0, 1, 2, 3}, float[1,4] box = {1, 0, 3, 1}, int64[1] owner = {0}) => (y) {
              y = RoiAlign<sampling_ratio=1>(x, box, owner) }""",
        ),
        right=[2],
    ),
    OracleFault(
        "reference",
        "AveragePool",
        "what ceil_mode adds past the padding never counts, as in PyTorch and onnxruntime",
        lambda node: _sets(node, "ceil_mode") and _sets(node, "count_include_pad"),
        witness=_model(
            19,
            """g (float[1,1,3] x = {2, 4, 6}) => (y) {
              y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x) }""",
        ),
        right=[3, 6],
    ),
    OracleFault(
        "onnxruntime",
        "ReduceLogSumExp",
        "at opset 28 it overflows on the way to a finite result",
        lambda node: node.version >= 28,
        witness=_model(28, "g (float[2] x = {800, 800}) => (y) { y = ReduceLogSumExp(x) }"),
        right=[800.693],
    ),
    OracleFault(
        "onnxruntime",
        "ReduceL1",
        "it sums int64 in floating point",
        lambda node: _type(node, 0) == np.int64,
        witness=_model(18, "g (int64[2] x = {9007199254740992, 1}) => (y) { y = ReduceL1(x) }"),
        right=[2**53 + 1],
    ),
    OracleFault(
        "onnxruntime",
        "MatMulInteger ConvInteger QLinearMatMul QLinearConv",
        "on some CPUs, sums of products of signed and unsigned bytes saturate at 16 bits",
        lambda node: _type(node, 0) != _type(node, 3 if node.op.startswith("QLinear") else 1),
        witness=_model(
            10,
            """g (uint8[1,2] a = {255, 255}, int8[2,1] b = {127, 127}) => (y) {
              y = MatMulInteger(a, b) }""",
        ),
        right=[64770],
    ),
    OracleFault(
        "reference",
        "ai.onnx.ml.TreeEnsemble",
        "it leaves post_transform out, and starts MIN and MAX from an infinity",
        lambda node: _sets(node, "post_transform") or node.attributes.get("aggregate_function", 1) > 1,
        witness=_LOGISTIC_TREE,
        right=[0.731059, 0.5],
    ),
    OracleFault(
        "onnxruntime",
        "ai.onnx.ml.TreeEnsemble",
        "post_transform 1 is SOFTMAX and 2 is LOGISTIC",
        lambda node: node.attributes.get("post_transform") in (1, 2),
        witness=_LOGISTIC_TREE,
        right=[0.731059, 0.5],
    ),
    OracleFault(
        "reference",
        "GridSample",
        "the border holds for each pixel of a cubic sample, as in onnxruntime, and not for its position",
        lambda node: (
            "cubic" in node.attributes.get("mode", "") and node.attributes.get("padding_mode") == "border"
        ),
        witness=_model(
            20,
            """g (float[1,1,1,2] x = {0, 1}, float[1,1,1,2] grid = {2, 0}) => (y) {
              y = GridSample<mode="cubic", padding_mode="border", align_corners=1>(x, grid) }""",
        ),
        right=[1.09375],
        is_choice=True,
    ),
    OracleFault(
        "reference",
        "ai.onnx.ml.SVMClassifier",
        "the spec leaves votes and scores open; exporters follow onnxruntime",
        witness=_model(
            21,
            """g (float[1,1] x = {1}) => (y) {
              y, scores = ai.onnx.ml.SVMClassifier<classlabels_ints=[0, 4], vectors_per_class=[1, 1],
                  support_vectors=[1.0, 1.0], coefficients=[1.0, 1.0], rho=[0.5],
                  kernel_params=[1.0, 0.0, 1.0]>(x) }""",
        ),
        right=[0],
        is_choice=True,
    ),
    OracleFault(
        "onnxruntime",
        "ReduceMax ReduceMin",
        "its result depends on where a NaN sits; numpy's, which the spec follows, does not",
        lambda node: _holds(node, np.isnan),
        witness=_model(18, "g (float[2] x = {1, nan}) => (y) { y = ReduceMax(x) }"),
        right=[np.nan],
    ),
    OracleFault(
        "onnxruntime",
        "Attention",
        "query i attends key j only if j <= i + past length, for a single query too",
        lambda node: _sets(node, "is_causal") and _given(node, 4),
        witness=_model(
            23,
            """g (float[1,1,1,1] q = {0}, float[1,1,2,1] k = {0, 0}, float[1,1,2,1] v = {2, 8}) => (y) {
              y, keys, values = Attention<is_causal=1>(q, k, v, "", q, q) }""",
        ),
        right=[1],
    ),
    OracleFault(
        "onnxruntime",
        "DFT",
        "dft_length pads or cuts the half spectrum of an inverse real transform",
        lambda node: _sets(node, "inverse") and _sets(node, "onesided") and _given(node, 1),
        witness=_model(
            20,
            """g (float[1,5,2] x = {0, 0, 0, 0, 0, 0, 4, 0, 4, 0}) => (y) <int64 length = {4}> {
              y = DFT<inverse=1, onesided=1>(x, length) }""",
        ),
        right=[0, 0, 0, 0],
    ),
    OracleFault(
        "onnxruntime",
        "Resize",
        "keep_aspect_ratio_policy covers negative axes too",
        lambda node: _sets(node, "keep_aspect_ratio_policy") and min(node.attributes.get("axes", [0])) < 0,
        witness=_model(
            19,
            """g (float[2,2] x = {1, 2, 3, 4}) => (y) <int64[2] sizes = {1, 2}> {
              y = Resize<axes=[-2, -1], keep_aspect_ratio_policy="not_larger">(x, "", "", sizes) }""",
        ),
        right=[1],
    ),
]
