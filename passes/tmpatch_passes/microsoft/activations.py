"""onnxruntime's Gelu family, and its other fused elementwise ops."""

from __future__ import annotations

from tmpatch import RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads

rules = RuleSet(
    "decompose-microsoft-activations", "The Gelu family, and fused gates and biases", "com.microsoft"
)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x.widen() if bias is None else x.widen() + ops.with_shape(bias, x.shape[-1:])


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    y: Tensor = ops.onnx("Gelu", x, approximate=approximate)
    return y


@rules.rule("Gelu", 1, name="gelu_of_onnxruntime", same_as_standard=True)
def gelu(x: Tensor) -> Tensor:
    return _gelu(x)


@rules.rule("BiasGelu", 1)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return _gelu(_biased(x, bias)).to(x.dtype)


@rules.rule("FastGelu", 1)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _gelu(_biased(x, bias), "tanh").to(x.dtype)


@rules.rule("QuickGelu", 1)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return (x * ops.sigmoid(x.widen() * alpha)).to(x.dtype)


@rules.rule("BiasSplitGelu", 1)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    left, right = heads.split_last(_biased(x, bias), [heads.share(x.shape[x.axis(-1)], 2, "halves")] * 2)
    return (left * _gelu(right)).to(x.dtype)


@rules.rule("BiasAdd", 1)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return (_biased(x, bias) + ops.with_shape(skip, x.shape)).to(x.dtype)


@rules.rule("ScaledSiLU", 1)
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    """The op is defined to round after each step."""
    z = (x.widen() * (alpha if scale is None else scale.reshape([]))).to(x.dtype)
    return z * ops.sigmoid(z)


@rules.rule("GatedAdd", 1)
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    if gate_weight is not None:
        raise Unsupported("only onnxruntime's CUDA kernel takes gate_weight; optimise the model for the CPU")
    return x + ops.with_shape(y, x.shape) * ops.with_shape(gate, [*x.shape[:-1], 1])


@rules.rule("LinearAttentionGate", 1)
def linear_attention_gate(a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None) -> list[Tensor]:
    decay = ops.onnx("Softplus", _biased(a, bias)) * ops.with_shape(scale, a.shape[-1:])
    return [decay.to(a.dtype), *([] if b is None else [ops.sigmoid(b)])]
