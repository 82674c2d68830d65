"""Writes classifier.onnx: a small float network with random weights, for the walks in the manual."""

import numpy as np
import onnx

TEXT = """<ir_version: 8, opset_import: ["" : 17]>
classifier (float[batch,3,32,32] image) => (float[batch,10] probabilities) {
  [stem] a = Conv<pads=[1,1,1,1], strides=[2,2]>(image, stem_weights)
  [relu] b = Relu(a)
  [depthwise] c = Conv<pads=[1,1,1,1], group=16>(b, depthwise_weights)
  [gate] d = Sigmoid(c)
  [silu] e = Mul(c, d)
  [shortcut] f = Add(b, e)
  [pool] g = GlobalAveragePool(f)
  [flatten] h = Flatten(g)
  [head] logits = Gemm(h, head_weights)
  [softmax] probabilities = Softmax(logits)
}"""
SHAPES = {"stem_weights": (16, 3, 3, 3), "depthwise_weights": (16, 1, 3, 3), "head_weights": (16, 10)}

model, random = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
for name, shape in SHAPES.items():
    weights = random.normal(0, 0.3, shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(onnx.shape_inference.infer_shapes(model), "classifier.onnx")
