"""What the back ends of TOSA and StableHLO share: other tools read their result, and know no second dialect."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tmpatch.backends.mlir.backend import MlirBackend
from tmpatch.backends.mlir.editing import dense, elements_of, insert, replace_op
from tmpatch.backends.mlir.pipeline import all_ops, entry_function, find_ops, hand_over, kept_ops, run_passes
from tmpatch.backends.signature import Signature
from tmpatch.errors import NotInstalled, TmpatchError
from tmpatch.graph.constants import is_resource
from tmpatch.graph.context import load_dialects
from tmpatch.graph.declared import parse_type
from tmpatch.graph.node import onnx_name
from tmpatch.locations import places
from tmpatch.rewrite.operators import Reader
from tmpatch.targets.backend import Backend, Call, Complaint

_STRUCTURE = ("builtin.module", "func.func", "func.return", "func.call")
_LINALG = "linalg"


@dataclass(frozen=True)
class CustomCall:
    """A kept node, between builtin tensors."""

    domain: str
    op: str
    attributes: dict[str, Any]
    """Numbers, strings and lists of those. `absent_inputs` has the places of inputs that are left out."""


@dataclass(frozen=True, kw_only=True)
class DialectBackend(MlirBackend):
    """Stock's pipeline, and then whatever leaves only the dialect's own ops."""

    runner: str = ""
    """`linalg` for MLIR's way back to that, or the `consumer`. If empty, only `verify` takes the consumer."""

    entry = "main"
    consumer: ClassVar[str]
    """The dialect's own tool, as `runner` names it."""
    how_to_install: ClassVar[str]
    has_unsigned: ClassVar[bool]
    refinement: ClassVar[str]
    """The passes that work out all shapes from those of the inputs."""

    def __post_init__(self) -> None:
        if self.runner not in ("", _LINALG, self.consumer):
            raise TmpatchError(f"the runner is {self.consumer} or {_LINALG}, not {self.runner!r}")

    @property
    def takes_kept_nodes(self) -> bool:
        return True

    @property
    def runs_on(self) -> str:
        return self.runner or _LINALG

    def for_verifying(self) -> Backend:
        may_choose = not self.runner and not self.is_partial and self.has_consumer()
        return replace(self, runner=self.consumer) if may_choose else self

    def require_tools(self) -> None:
        if self.runner == self.consumer and not self.has_consumer():
            raise NotInstalled(self.how_to_install)

    def lower(self, module: ir.Module, parsed: PassManager | None = None) -> None:
        if self.is_partial:
            return super().lower(module, parsed)
        self.load_dialect(module.context)
        with module.context, ir.Location.unknown():
            for op in kept_ops(module):
                self._call_instead(op)
            super().lower(module, parsed)
            self.finish(module)
            for op in find_ops(module, f"{self.name}.const") + find_ops(module, f"{self.name}.constant"):
                _inline_resource(op)

    def violations(self, module: ir.Module) -> list[Complaint]:
        if self.is_partial:
            return []
        foreign = [
            Complaint(f"stock leaves {op.name}, which is no op of {self.name}", places(op.location))
            for op in all_ops(module)
            if op.name not in _STRUCTURE and not op.name.startswith(f"{self.name}.")
        ]
        return foreign or super().violations(module)

    @abstractmethod
    def load_dialect(self, context: ir.Context) -> None: ...

    @abstractmethod
    def finish(self, module: ir.Module) -> None:
        """Replace what stock has left of other dialects."""

    @abstractmethod
    def custom_call(self, call: CustomCall) -> tuple[str, dict[str, ir.Attribute]]:
        """The name and the attributes of the dialect's op for it."""

    @abstractmethod
    def needs_static_shapes(self) -> bool:
        """Whether the runner does, so that each set of shapes is compiled apart."""

    @abstractmethod
    def has_consumer(self) -> bool: ...

    @abstractmethod
    def load_on_consumer(self, module: ir.Module) -> Call: ...

    def _load(self, module: ir.Module, examples: Sequence[np.ndarray]) -> Call:
        function = entry_function(module)
        is_static = are_static(function.attributes["function_type"].value.inputs)
        if self.is_partial or is_static or not self.needs_static_shapes():
            return self._load_as_it_is(module, examples)
        signature = Signature(function)

        def call(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return self._load_as_it_is(self._refined(module, signature.arguments(inputs)), inputs)(inputs)

        return call

    def _refined(self, module: ir.Module, inputs: Sequence[np.ndarray]) -> ir.Module:
        """A copy for inputs of these shapes."""
        copy = hand_over(module, module.context)
        function = entry_function(copy)
        arguments = function.regions[0].blocks[0].arguments
        with module.context, ir.Location.unknown():
            for argument, x in zip(arguments, inputs):
                argument.set_type(ir.RankedTensorType.get(x.shape, argument.type.element_type))
            type = ir.FunctionType.get(arguments.types, function.attributes["function_type"].value.results)
            function.attributes["function_type"] = ir.TypeAttr.get(type)
        run_passes(copy, self.refinement)
        return copy

    def _load_as_it_is(self, module: ir.Module, examples: Sequence[np.ndarray]) -> Call:
        if self.runner != self.consumer:
            return super()._load(module, examples)
        if found := self.violations(module):
            raise TmpatchError(f"{self.consumer} cannot run it: {found[0]}")
        return self.load_on_consumer(module)

    def _call_instead(self, op: ir.Operation) -> None:
        load_dialects(op.context)
        domain, _, name = (onnx_name(op) or "").rpartition(".")
        attributes = Reader().attributes({key: op.attributes[key] for key in op.attributes})
        attributes = {key: x.load().tolist() if hasattr(x, "load") else x for key, x in attributes.items()}
        if absent := [place for place, x in enumerate(op.operands) if not _is_tensor(x)]:
            attributes["absent_inputs"] = absent
        op_name, own = self.custom_call(CustomCall(domain or "ai.onnx", name, attributes))
        operands = [
            insert(op, "torch_c.to_builtin_tensor", [x], self._builtin(x))
            for x in op.operands
            if _is_tensor(x)
        ]
        results = list(filter(_is_tensor, op.results))
        types, at = list(map(self._builtin, results)), ir.InsertionPoint(op)
        call = ir.Operation.create(op_name, types, operands, own, loc=op.location, ip=at)
        for old, new in zip(results, call.results):
            old.replace_all_uses_with(insert(op, "torch_c.from_builtin_tensor", [new], old.type))
        op.erase()

    def _builtin(self, x: ir.Value) -> ir.Type:
        declared = parse_type(str(x.type))
        assert declared.shape is not None and declared.dtype is not None
        element = str(declared.dtype.mlir).removeprefix("s")
        sizes = ["?" if size is None else str(size) for size in declared.shape]
        return ir.Type.parse(
            f"tensor<{'x'.join([*sizes, element if self.has_unsigned else element.removeprefix('u')])}>"
        )


def replace_constants(module: ir.Module, name: str, key: str) -> None:
    """Each `arith.constant` that is a tensor becomes the dialect's own constant."""
    for op in find_ops(module, "arith.constant"):
        if isinstance(op.result.type, ir.RankedTensorType):
            replace_op(op, insert(op, name, [], op.result.type, **{key: op.attributes["value"]}))


def are_static(types: Sequence[ir.Type]) -> bool:
    return all(type.has_static_shape for type in types if isinstance(type, ir.ShapedType))


def _is_tensor(x: ir.Value) -> bool:
    return parse_type(str(x.type)).is_tensor


def _inline_resource(op: ir.Operation) -> None:
    key = "value" if "value" in op.attributes else "values"
    if is_resource(op.attributes[key]):
        op.attributes[key] = dense(elements_of(op.attributes[key]), op.result.type)
