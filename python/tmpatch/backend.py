"""tmpatch and IREE as an `onnx.backend`: `tmpatch.backend.prepare(model).run(inputs)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tmpatch.errors import InvalidInput, TmpatchError
from tmpatch.graph.arrays import type_code
from tmpatch.ship.session import Session

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a dict by name, a list in the model's order, or the only array."""
        if not isinstance(inputs, Mapping):
            names = [value.name for value in self.session.get_inputs()]
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(arrays) != len(names):
                raise InvalidInput(f"the model takes {len(names)} inputs, not {len(arrays)}")
            inputs = dict(zip(names, arrays))
        return self._outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        """The keywords are `Session`'s. ONNX's test runner adds its tolerances, which are not for us."""
        if not cls.supports_device(device):
            raise TmpatchError(f"tmpatch runs on the CPU, not on {device}")
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return _Prepared(Session(model, **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """At the newest opset, unless `opset_version` is given."""
        helper = onnx.helper
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs))
        feeds = {name: np.asarray(array) for name, array in given.items()}
        typed = [
            helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", typed, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
