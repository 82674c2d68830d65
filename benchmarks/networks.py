"""Whole networks of real sizes, in the ops that exporters write."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.models import Builder, resnet
from tmpatch.testing.inputs import seeded_inputs


def _conv(b: Builder, x: str, inputs: int, outputs: int, size: int, stride: int = 1, group: int = 1) -> str:
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
    return b.node("Conv", x, b.weight(outputs, inputs // group, size, size), b.positive(outputs), **window)


def mobilenet() -> onnx.ModelProto:
    """MobileNetV2, with its BatchNormalizations folded."""
    b = Builder(17)
    limits = b.constant(np.float32(0)), b.constant(np.float32(6))

    def layer(x: str, *shape: int) -> str:
        return b.node("Clip", _conv(b, x, *shape), *limits)

    x, channels = layer(b.input(1, 3, 224, 224), 3, 32, 3, 2), 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for factor, width, blocks, stride in stages:
        for block in range(blocks):
            wide = factor * channels
            y = x if factor == 1 else layer(x, channels, wide, 1)
            y = _conv(b, layer(y, wide, wide, 3, 1 if block else stride, wide), wide, width, 1)
            x, channels = b.node("Add", x, y) if block else y, width
    x = b.node("Flatten", b.node("GlobalAveragePool", layer(x, channels, 1280, 1)))
    return b.model(b.node("Gemm", x, b.weight(1000, 1280), b.positive(1000), transB=1))


def detector(pixels: int = 640) -> onnx.ModelProto:
    """As YOLOv8n: split-and-join blocks, a pyramid of pools, two upsamplings and three heads."""
    b = Builder(17)

    def layer(x: str, *shape: int) -> str:
        y = _conv(b, x, *shape)
        return b.node("Mul", y, b.node("Sigmoid", y))

    def block(x: str, inputs: int, width: int, count: int) -> str:
        half = width // 2
        parts = b.node("Split", layer(x, inputs, width, 1), b.constant([half, half]), axis=1, outputs=2)
        for _ in range(count):
            parts.append(b.node("Add", parts[-1], layer(layer(parts[-1], half, half, 3), half, half, 3)))
        return layer(b.node("Concat", *parts, axis=1), half * len(parts), width, 1)

    x, levels = layer(b.input(1, 3, pixels, pixels), 3, 16, 3, 2), []
    for width, count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        x = block(layer(x, width // 2, width, 3, 2), width, width, count)
        levels.append(x)
    pools = [layer(x, 256, 128, 1)]
    for _ in range(3):
        pools.append(b.node("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    heads = [(layer(b.node("Concat", *pools, axis=1), 512, 256, 1), 256)]
    for skip, width in ((levels[2], 128), (levels[1], 64)):
        scales = b.constant(np.float32([1, 1, 2, 2]))
        larger = b.node(
            "Resize",
            heads[-1][0],
            "",
            scales,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
        heads.append((block(b.node("Concat", larger, skip, axis=1), 3 * width, width, 1), width))
    flat = b.constant([1, 84, -1])
    scores = [b.node("Reshape", _conv(b, layer(x, width, 64, 3), 64, 84, 1), flat) for x, width in heads]
    return b.model(b.node("Concat", *scores, axis=2))


def _linear(b: Builder, x: str, inputs: int, outputs: int) -> str:
    weights = np.ascontiguousarray(b.weights(outputs, inputs).T)
    return b.node("MatMul", x, b.constant(weights))


def _gelu(b: Builder, x: str) -> str:
    half, one, root = (b.constant(np.float32(n)) for n in (0.5, 1, 2**0.5))
    return b.node("Mul", b.node("Mul", x, b.node("Add", b.node("Erf", b.node("Div", x, root)), one)), half)


def bert(layers: int = 4, batch: int | str = 1, tokens: int | str = 128) -> onnx.ModelProto:
    """Layers of BERT-base."""
    b, width = Builder(17), 768

    def dense(x: str, inputs: int, outputs: int) -> str:
        return b.node("Add", b.weight(outputs), _linear(b, x, inputs, outputs))

    def heads(x: str, order: list[int]) -> str:
        split = b.node("Reshape", dense(x, width, width), b.constant([0, 0, 12, 64]))
        return b.node("Transpose", split, perm=order)

    def normalised(x: str, y: str) -> str:
        return b.node("LayerNormalization", b.node("Add", x, y), b.positive(width), b.positive(width))

    x = b.input(batch, tokens, width)
    for _ in range(layers):
        scores = b.node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        weights = b.node("Softmax", b.node("Div", scores, b.constant(np.float32(8))))
        y = b.node("Transpose", b.node("MatMul", weights, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = normalised(x, dense(b.node("Reshape", y, b.constant([0, 0, width])), width, width))
        x = normalised(x, dense(_gelu(b, dense(x, width, 4 * width)), 4 * width, width))
    return b.model(x)


def wav2vec(samples: int | str = "n32000") -> onnx.ModelProto:
    """The strided convolutions with which wav2vec2 begins."""
    b = Builder(17)
    x, channels = b.input(1, 1, samples), 1
    for size, stride in [(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]:
        x, channels = _gelu(b, b.node("Conv", x, b.weight(512, channels, size), strides=[stride])), 512
    return b.model(x)


def decoder_step(bits: int | None = None, layers: int = 4) -> onnx.ModelProto:
    """One token through Llama-like layers, 1,024 wide, with 256 tokens in the cache."""
    b, width, caches = Builder(17), 1024, list[str]()

    def linear(x: str, inputs: int, outputs: int) -> str:
        if bits is None:
            return _linear(b, x, inputs, outputs)
        scales = b.constant(np.full(outputs * inputs // 32, 0.2 / inputs**0.5, np.float32))
        sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": 32, "accuracy_level": 4}
        return b.node(
            "MatMulNBits",
            x,
            b.bytes(outputs, inputs // 32, 4 * bits),
            scales,
            domain="com.microsoft",
            **sizes,
        )

    def heads(x: str) -> str:
        split = b.node("Reshape", linear(x, width, width), b.constant([1, 1, 16, 64]))
        return b.node("Transpose", split, perm=[0, 2, 1, 3])

    def normalised(x: str) -> str:
        square = b.node("ReduceMean", b.node("Mul", x, x), axes=[-1])
        root = b.node("Sqrt", b.node("Add", square, b.constant(np.float32(1e-6))))
        return b.node("Mul", b.node("Div", x, root), b.positive(width))

    x = b.input(1, 1, width)
    for _ in range(layers):
        y = normalised(x)
        keys, values = (b.node("Concat", b.input(1, 16, "n256", 64), heads(y), axis=2) for _ in range(2))
        caches += [keys, values]
        scores = b.node("MatMul", heads(y), b.node("Transpose", keys, perm=[0, 1, 3, 2]))
        y = b.node("MatMul", b.node("Softmax", b.node("Div", scores, b.constant(np.float32(8)))), values)
        x = b.node("Add", x, linear(b.node("Reshape", y, b.constant([1, 1, width])), width, width))
        y = normalised(x)
        gate = linear(y, width, 2816)
        y = b.node("Mul", b.node("Mul", gate, b.node("Sigmoid", gate)), linear(y, width, 2816))
        x = b.node("Add", x, linear(y, 2816, width))
    return b.model(x, *caches)


def quantised(make: Callable[[], onnx.ModelProto], dynamic: bool) -> onnx.ModelProto:
    """By onnxruntime's own tools: with scales found at run time, or in QDQ form."""
    from onnxruntime import quantization

    model = make()

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self._left = [seeded_inputs(model)]

        def get_next(self) -> dict[str, np.ndarray] | None:
            return self._left.pop() if self._left else None

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        if dynamic:
            quantization.quantize_dynamic(source, result, reduce_range=True)
        else:
            quantization.quantize_static(
                source,
                result,
                Samples(),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        return onnx.load(result)


def forest(trees: int = 100, depth: int = 8, rows: int = 1000) -> onnx.ModelProto:
    b, rng, count = Builder(17), np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * count), count)
    is_leaf = node >= count // 2
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": np.where(is_leaf, 0, rng.integers(0, 32, node.size)),
        "nodes_values": rng.standard_normal(node.size),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": rng.standard_normal(is_leaf.sum()),
    }
    listed = {name: values.tolist() for name, values in attributes.items()}
    return b.model(
        b.node("TreeEnsembleRegressor", b.input(rows, 32), domain="ai.onnx.ml", n_targets=1, **listed)
    )


MAIN: dict[str, Callable[[], onnx.ModelProto]] = {
    "ResNet-18, batch 1": partial(resnet, 18, 1),
    "ResNet-18, training, batch 4": partial(resnet, 18, 4, True),
    "MobileNetV2": mobilenet,
    "BERT-base, 4 layers, 128 tokens": bert,
    "BERT-base, dynamic batch and tokens": partial(bert, 4, "b1", "n128"),
    "wav2vec2's convolutions, dynamic length": wav2vec,
}
OTHERS: dict[str, Callable[[], onnx.ModelProto]] = {
    "Decoder step, float": decoder_step,
    "Decoder step, 4 bits": partial(decoder_step, 4),
    "Detector, 640 pixels": detector,
    "int8 BERT-base, 4 layers": partial(quantised, bert, True),
    "int8 ResNet-18": partial(quantised, partial(resnet, 18, 1, folded=True), False),
    "Forest, 100 trees, 1,000 rows": forest,
}
