"""Keeps ops from being fused or folded with their neighbours. `compile` asks for it where a build goes wrong."""

from __future__ import annotations

from tmpatch import Dim, Function, Tensor, ops
from tmpatch.targets import Value, operand, rebuild, record

_EVERY_NODE = "all"


def keep_apart(function: Function) -> None:
    """The option `apart` names the nodes. Only IREE reads the result, since the barrier is an op of its own."""
    names = set(ops.target_option("apart"))
    for call in function.calls() if names else ():
        is_named = _EVERY_NODE in names or not names.isdisjoint(function.node_names)
        if is_named and call.name.startswith(("aten.", "onnx.")) and any(map(_is_data, call.tensors)):
            results = rebuild(call, call.mapped(_fenced))
            function.replace(call, list(map(_fenced, results)))


def _is_data(x: Tensor) -> bool:
    """Stock reads settings and sizes through the ops that make them."""
    return not (x.is_constant or x.known is not None or x.dtype.is_narrow or 0 in x.shape)


def _fenced(x: Tensor) -> Tensor:
    if not _is_data(x) or x.dtype.storage.mlir is None:
        return x
    sizes = ("?" if isinstance(size, Dim) else str(size) for size in x.shape)
    element = x.dtype.storage.mlir.removeprefix("s").removeprefix("u")
    builtin = f"tensor<{'x'.join([*sizes, element])}>"
    value = record("torch_c.to_builtin_tensor", [x.value], [builtin])
    value = record("util.optimization_barrier", value, [builtin])
    if dynamic := [_index(size) for size in x.shape if isinstance(size, Dim)]:
        value = record("flow.tensor.tie_shape", [*value, *dynamic], [builtin])
    return x.held_in(record("torch_c.from_builtin_tensor", value, [x.value.type])[0])


def _index(size: Dim) -> Value:
    return record("arith.index_cast", record("torch_c.to_i64", [operand(size)], ["i64"]), ["index"])[0]
