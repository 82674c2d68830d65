"""float16 and bfloat16 stay in float32 from node to node, as on onnxruntime's CPU.

Each op is built in float32 and then rounded, and each user looks through that rounding. It remains only for the
function's results, where the model casts, and where a value enters or leaves a branch or a loop.
"""

from __future__ import annotations

from tmpatch import Call, DType, Function, Tensor, ops
from tmpatch.targets import producer, rebuild

_CASTS = ("Cast", "CastLike")
# The results of these depend on the narrow type itself.
_SEE_ROUNDED = {
    *("BitCast", "IsInf", "QuantizeLinear", "Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
# These round nothing, so a weight goes through them as it is.
_MOVES = {
    *("aten.view", "aten.permute", "aten.unsqueeze", "aten.squeeze.dim", "aten.unflatten.int", "aten.flip"),
    *("prims.collapse", "prims.split_dim", "tensor_static_info_cast", "aten.broadcast_to", "aten.cat"),
    *("aten.slice.Tensor", "aten.index_select", "aten.index.Tensor_hacked_twin", "aten.gather"),
    *("aten.slice_scatter", "aten.scatter.src", "aten.constant_pad_nd", "aten.where.self"),
    *("onnx.Identity", "onnx.Reshape", "onnx.Transpose", "onnx.Squeeze", "onnx.Unsqueeze", "onnx.Flatten"),
    *("onnx.Slice", "onnx.Split", "onnx.Concat", "onnx.Expand", "onnx.Tile", "onnx.Pad", "onnx.Where"),
    *("onnx.Gather", "onnx.GatherElements", "onnx.GatherND", "onnx.DepthToSpace", "onnx.SpaceToDepth"),
}
_READ_ONLY_TYPES = ("onnx.Shape", "onnx.Size", "onnx.EyeLike")


def keep_halves_wide(function: Function) -> None:
    if ops.target_option("narrow_arithmetic"):
        return
    for call in function.calls():
        halves = [x for x in call.tensors if x.dtype.is_half]
        if not halves or call.is_placeholder or _rounds_on_purpose(call) or call.name in _READ_ONLY_TYPES:
            continue
        is_exact = all(_unrounded(x) is None for x in halves)
        if call.name in ("aten.to.dtype", "onnx.Cast", "onnx.CastLike"):
            if not is_exact:
                function.replace(call, _wide(call.arguments[0]).to(call.result.dtype))
        elif not (is_exact and call.name in _MOVES):
            results = rebuild(call, call.mapped(_wide), _wide_type)
            function.replace(call, [new.to(old.dtype) for new, old in zip(results, call.results)])


def _rounds_on_purpose(call: Call) -> bool:
    return call.origin.op in _SEE_ROUNDED or (call.origin.op in _CASTS and call.result.dtype.is_half)


def _unrounded(x: Tensor) -> Tensor | None:
    call = producer(x)
    if call is None or call.name != "aten.to.dtype" or _rounds_on_purpose(call):
        return None
    source: Tensor = call.arguments[0]
    return source.relabel(x.shape, ops.F32) if source.dtype is ops.F32 else None


def _wide(x: Tensor) -> Tensor:
    if not x.dtype.is_half:
        return x
    source = _unrounded(x)
    return x.widen() if source is None else source


def _wide_type(dtype: DType) -> DType:
    return ops.F32 if dtype.is_half else dtype
