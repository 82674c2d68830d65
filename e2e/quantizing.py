"""Float models as onnxruntime's quantiser writes them, with integers at their boundary."""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from e2e.harness import as_model
from tmpatch.testing.inputs import seeded_inputs

STYLES = {
    "qdq-int8": (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
    "qdq-uint8-channels": (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, True),
    "qoperator-int8-channels": (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, True),
    "qoperator-uint8": (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = (seeded_inputs(model, seed=seed) for seed in range(3))

    def get_next(self):
        return next(self.feeds, None)


def with_weights(text):
    """An operand such as `w_4x3` is a random initializer of that shape."""
    model, random = as_model(text), np.random.default_rng(0)
    for name, sizes in dict(re.findall(r"\b([a-z]+_([\dx]+))\b", text)).items():
        weights = random.normal(0, 0.4, list(map(int, sizes.split("x")))).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    used = {name for node in model.graph.node for name in node.input}
    for values in (model.graph.input, model.graph.initializer):
        for unused in [each for each in values if each.name not in used]:
            values.remove(unused)
    for place, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{place}"
    return onnx.shape_inference.infer_shapes(model)


def quantized(source, style):
    """`source` is a model, or text for `with_weights`."""
    model = with_weights(source) if isinstance(source, str) else source
    form, activations, weights, per_channel = STYLES[style]
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                model,
                path := Path(folder, "model.onnx"),
                Samples(model),
                quant_format=form,
                activation_type=activations,
                weight_type=weights,
                per_channel=per_channel,
                extra_options={"ForceQuantizeNoInputCheck": form == QuantFormat.QDQ},
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(path)
