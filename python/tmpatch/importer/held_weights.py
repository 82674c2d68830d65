"""Large weights kept out of a ModelProto, so that it is cheap to copy and to give to an oracle."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from onnx import ModelProto, TensorProto, helper

from tmpatch.graph.arrays import numpy_type, to_array
from tmpatch.importer.walk import all_nodes

FEWEST_HELD = 1 << 16
_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_KEY = "tmpatch.held"


class HeldWeights:
    """Views of the model's own files. In a main graph, an initializer with no data stands for each."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []

    def store(self, tensor: TensorProto, data: memoryview) -> None:
        """Gives the tensor its data, or only a mark if it is large."""
        if tensor.data_type in _TYPES and math.prod(tensor.dims) >= FEWEST_HELD:
            tensor.external_data.add(key=_KEY, value=str(len(self._arrays)))
            self._arrays.append(np.frombuffer(data, numpy_type(tensor.data_type)).reshape(tensor.dims))
        else:
            tensor.raw_data = bytes(data)

    def array(self, tensor: TensorProto) -> np.ndarray:
        places = [int(mark.value) for mark in tensor.external_data if mark.key == _KEY]
        return self._arrays[places[0]] if places else to_array(tensor)

    def inlined(self, model: ModelProto) -> ModelProto:
        """A model that stands alone."""
        return self._filled(model, ())

    def as_inputs(self, model: ModelProto) -> tuple[ModelProto, dict[str, np.ndarray]]:
        """A model that takes the weights as inputs, which an oracle does not copy; and those.

        A contrib op's stay constants, since onnxruntime otherwise picks kernels that round in another way.
        """
        if not (held := self._held(model)):
            return model, {}
        constant = {name for node in all_nodes(model.graph.node) if node.domain for name in node.input}
        fed = {name: array for name, array in held.items() if name not in constant}
        return self._filled(model, fed), fed

    def _held(self, model: ModelProto) -> dict[str, np.ndarray]:
        marked = (t for t in model.graph.initializer if any(mark.key == _KEY for mark in t.external_data))
        return {tensor.name: self.array(tensor) for tensor in marked}

    def _filled(self, model: ModelProto, fed: Collection[str]) -> ModelProto:
        if not (held := self._held(model)):
            return model
        copy = ModelProto()
        copy.CopyFrom(model)
        graph, declared = copy.graph, {value.name for value in model.graph.input}
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.name in fed:
                if tensor.name not in declared:
                    declared.add(tensor.name)
                    graph.input.append(
                        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                    )
                del graph.initializer[index]
            elif tensor.name in held:
                tensor.ClearField("external_data")
                tensor.raw_data = held[tensor.name].tobytes()
        return copy
