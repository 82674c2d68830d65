"""Where an oracle contradicts the spec. It is not asked about such a model."""

import numpy as np

from tmpatch.diagnose.sweep import Node, OracleFault


def _given(node: Node, position: int) -> bool:
    return position < len(node.operands) and bool(node.operands[position])


def _sets(node: Node, *names: str) -> bool:
    return any(node.attributes.get(name) for name in names)


def _is_dilated(node: Node) -> bool:
    return any(step > 1 for step in node.attributes.get("dilations", ()))


def _holds(node: Node, test: np.ufunc) -> bool:
    data = node.inputs[0]
    return data is not None and bool(test(data.astype(np.float64)).any())


def _type(node: Node, position: int) -> np.dtype | None:
    return getattr(node.inputs[position], "dtype", None)


def _shape(node: Node, position: int) -> tuple[int, ...]:
    return getattr(node.inputs[position], "shape", ())


FAULTS = [
    OracleFault(
        "reference",
        "Softmax LogSoftmax Hardmax",
        "before opset 13, the axes from `axis` on count as one",
        lambda node: node.version < 13,
    ),
    OracleFault(
        "reference",
        "BatchNormalization",
        "before opset 14, a node with one output uses the given statistics",
        lambda node: node.version < 14,
    ),
    OracleFault(
        "reference",
        "RNN GRU LSTM",
        "it ignores sequence_lens, clip, activations and input_forget",
        lambda node: _given(node, 4) or _sets(node, "clip", "activations", "input_forget"),
    ),
    OracleFault(
        "reference",
        "Loop",
        "an absent condition means true, and scan outputs are stacked on a new axis",
        lambda node: not _given(node, 1) or node.outputs > len(node.operands) - 2,
    ),
    OracleFault(
        "reference", "SequenceInsert", "a position equal to the length appends", lambda node: _given(node, 2)
    ),
    OracleFault(
        "reference", "AveragePool", "before opset 7, padding does not count", lambda node: node.version < 7
    ),
    OracleFault(
        "reference",
        "MaxPool",
        "it misplaces padding, and its indices do not count from the whole tensor's start",
        lambda node: node.outputs > 1 or _sets(node, "pads") or "SAME" in node.attributes.get("auto_pad", ""),
    ),
    OracleFault(
        "reference",
        "ConvTranspose",
        "each group has its own part of the bias",
        lambda node: node.attributes.get("group", 1) > 1 and _given(node, 2),
    ),
    OracleFault(
        "reference",
        "QLinearConv",
        "a scale per channel applies along axis 1 at every rank",
        lambda node: _shape(node, 4) not in ((), (1,)) and len(_shape(node, 0)) != 4,
    ),
    OracleFault(
        "reference",
        "QLinearConv",
        "quantising rounds a tie to even before it adds the zero point, which matters if that is odd",
        lambda node: node.inputs[7] is not None and (node.inputs[7] % 2).any(),
    ),
    OracleFault(
        "onnxruntime",
        "CastLike",
        "round_mode applies as in Cast, and is not always up",
        lambda node: node.attributes.get("round_mode", "up") != "up",
    ),
    OracleFault(
        "reference",
        "RoiAlign",
        "before opset 16, coordinates are not shifted by half a pixel",
        lambda node: node.version < 16,
    ),
    OracleFault(
        "reference",
        "AveragePool",
        "without dilations, what ceil_mode adds past the padding never counts, as in PyTorch",
        lambda node: _sets(node, "ceil_mode") and _sets(node, "count_include_pad") and not _is_dilated(node),
    ),
    OracleFault(
        "onnxruntime",
        "AveragePool",
        "with dilations, ONNX's conformance suite counts what ceil_mode adds past the padding",
        lambda node: _sets(node, "ceil_mode") and _sets(node, "count_include_pad") and _is_dilated(node),
    ),
    OracleFault(
        "onnxruntime",
        "ReduceLogSumExp",
        "at opset 28 it overflows on the way to a finite result",
        lambda node: node.version >= 28,
    ),
    OracleFault(
        "onnxruntime", "ReduceL1", "it sums int64 in floating point", lambda node: _type(node, 0) == np.int64
    ),
    OracleFault(
        "onnxruntime",
        "MatMulInteger ConvInteger QLinearMatMul QLinearConv",
        "on some CPUs, sums of products of signed and unsigned bytes saturate at 16 bits",
        lambda node: _type(node, 0) != _type(node, 3 if node.op.startswith("QLinear") else 1),
    ),
    OracleFault(
        "reference",
        "ai.onnx.ml.TreeEnsemble",
        "it leaves post_transform out, and starts MIN and MAX from an infinity",
        lambda node: _sets(node, "post_transform") or node.attributes.get("aggregate_function", 1) > 1,
    ),
    OracleFault(
        "onnxruntime",
        "ai.onnx.ml.TreeEnsemble",
        "post_transform 1 is SOFTMAX and 2 is LOGISTIC",
        lambda node: node.attributes.get("post_transform") in (1, 2),
    ),
    OracleFault(
        "reference",
        "GridSample",
        "the border holds for each pixel of a cubic sample, as in onnxruntime, and not for its position",
        lambda node: (
            "cubic" in node.attributes.get("mode", "") and node.attributes.get("padding_mode") == "border"
        ),
    ),
    OracleFault(
        "reference",
        "ai.onnx.ml.SVMClassifier",
        "the spec leaves votes and scores open; exporters follow onnxruntime",
    ),
    OracleFault(
        "onnxruntime",
        "ReduceMax ReduceMin",
        "its result depends on where a NaN sits; numpy's, which the spec follows, does not",
        lambda node: _holds(node, np.isnan),
    ),
    OracleFault(
        "onnxruntime",
        "Attention",
        "query i attends key j only if j <= i + past length, for a single query too",
        lambda node: _sets(node, "is_causal") and _given(node, 4),
    ),
    OracleFault(
        "onnxruntime",
        "DFT",
        "dft_length pads or cuts the half spectrum of an inverse real transform",
        lambda node: _sets(node, "inverse") and _sets(node, "onesided") and _given(node, 1),
    ),
    OracleFault(
        "onnxruntime",
        "Resize",
        "keep_aspect_ratio_policy covers negative axes too",
        lambda node: _sets(node, "keep_aspect_ratio_policy") and min(node.attributes.get("axes", [0])) < 0,
    ),
]
