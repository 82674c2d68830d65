"""The models that are measured. Weights are seeded, and of the real size."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, opset: int) -> None:
        self._opset, self._rng = opset, np.random.default_rng(0)
        self._graph = onnx.GraphProto(name="main")

    def input(self, *shape: int | str) -> str:
        name = f"x{len(self._graph.input)}"
        self._graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, array: Any) -> str:
        name = f"w{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weights(self, *shape: int) -> np.ndarray:
        fan_in = int(np.prod(shape[1:]))
        return self._rng.standard_normal(shape, np.float32) / np.float32(fan_in**0.5)

    def weight(self, *shape: int) -> str:
        return self.constant(self.weights(*shape))

    def positive(self, *shape: int) -> str:
        return self.constant(self._rng.uniform(0.5, 1, shape).astype(np.float32))

    def codes(self, *shape: int) -> str:
        """Quantised weights, centred on 128."""
        return self.constant(np.clip(self._rng.normal(128, 30, shape), 0, 255).astype(np.uint8))

    def bytes(self, *shape: int) -> str:
        return self.constant(self._rng.integers(0, 256, shape, np.uint8))

    def node(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> Any:
        name = f"n{len(self._graph.node)}"
        results = [f"{name}_{position}" for position in range(outputs)]
        self._graph.node.append(helper.make_node(op, inputs, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def model(self, *outputs: str) -> onnx.ModelProto:
        self._graph.output.extend(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs
        )
        opsets = {"": self._opset} | {node.domain: 1 for node in self._graph.node if node.domain}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(self._graph, opset_imports=imports, ir_version=10)
        )


def resnet(depth: int, batch: int, training: bool = False, folded: bool = False) -> onnx.ModelProto:
    """ResNet-18 or ResNet-50. In training mode the running statistics are outputs too. `folded` has biases for them."""
    b, statistics = Builder(17), list[str]()

    def convolve(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        if folded:
            return b.node("Conv", x, b.weight(outputs, inputs, size, size), b.positive(outputs), **window)
        x = b.node("Conv", x, b.weight(outputs, inputs, size, size), **window)
        parameters = [b.positive(outputs) for _ in range(4)]
        if not training:
            return b.node("BatchNormalization", x, *parameters)
        x, *running = b.node("BatchNormalization", x, *parameters, outputs=3, training_mode=1)
        statistics.extend(running)
        return x

    x = b.node("Relu", convolve(b.input(batch, 3, 224, 224), 3, 64, 7, 2))
    x, channels = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, blocks in enumerate((2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            layers: Sequence[tuple[int, int, int]] = [(width, 3, stride), (width, 3, 1)]
            layers = layers if depth == 18 else [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y, inputs = x, channels
            for position, (outputs, size, step) in enumerate(layers):
                y, inputs = (
                    convolve(b.node("Relu", y) if position else y, inputs, outputs, size, step),
                    outputs,
                )
            x = x if inputs == channels else convolve(x, channels, inputs, 1, stride)
            x, channels = b.node("Relu", b.node("Add", x, y)), inputs
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    return b.model(b.node("Gemm", x, b.weight(1000, channels), b.positive(1000), transB=1), *statistics)


def chain(nodes: int) -> onnx.ModelProto:
    """Ordinary nodes that stock gets right, in the repeating layers that networks have."""
    b = Builder(17)
    x = b.input(4, 16)
    for _ in range(nodes // 8):
        y = b.node("Relu", b.node("Add", b.node("MatMul", x, b.weight(16, 16)), b.positive(16)))
        y = b.node("Transpose", b.node("Softmax", b.node("Transpose", y)))
        x = b.node("Add", x, b.node("Mul", x, y))
    return b.model(x)


def batch_norms(count: int, shape: Sequence[int]) -> onnx.ModelProto:
    b, statistics = Builder(17), list[str]()
    x = b.input(*shape)
    for _ in range(count):
        parameters = [b.positive(shape[1]) for _ in range(4)]
        x, *running = b.node("BatchNormalization", x, *parameters, outputs=3, training_mode=1)
        statistics += running
    return b.model(x, *statistics)


def with_external_weights(folder: Path, gigabytes: float) -> Path:
    """A chain of products whose weights are written straight to a file, and never all held here."""
    b, size = Builder(17), 4096
    x, count = b.input(1, size), round(gigabytes * 1e9 / (4 * size * size))
    for index in range(count):
        x = b.node("MatMul", x, f"weight{index}")
    model = b.model(x)
    with open(folder / "weights.bin", "wb") as file:
        for index in range(count):
            tensor = model.graph.initializer.add(
                name=f"weight{index}", data_type=TensorProto.FLOAT, dims=[size, size]
            )
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "weights.bin",
                "offset": file.tell(),
                "length": 4 * size * size,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.random.default_rng(index).bytes(4 * size * size))
    return saved(model, folder / "large.onnx")


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def saved(model: onnx.ModelProto, path: Path) -> Path:
    path.write_bytes(model.SerializeToString())
    return path
