"""Mixtures of experts: a router picks k small networks for each token, and their results are averaged."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tmpatch import InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads, quantization
from tmpatch_passes.lib.bits import fields
from tmpatch_passes.lib.checks import check_rank, required
from tmpatch_passes.lib.experts import routed

rules = RuleSet("decompose-microsoft-experts", "MoE and QMoE", "com.microsoft")

_Layer = Callable[[Tensor, Tensor], Tensor]
"""From rows and the number of an expert to their product with that expert's weights."""

_PLAIN_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: ops.maximum(x, 0.0),
    "gelu": lambda x: 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x * ops.sigmoid(x),
    "identity": lambda x: x,
}
# QMoE passes over an expert whose weight is no larger.
_NEGLIGIBLE = 1e-8


def _for_gpu(what: str) -> Unsupported:
    return Unsupported(f"onnxruntime's CPU kernel does not define {what}; build the model for the CPU")


@dataclass
class _Activation:
    kind: str
    alpha: float
    beta: float
    limit: float
    fusion: int
    limit_after: int

    def __post_init__(self) -> None:
        if self.kind not in (*_PLAIN_ACTIVATIONS, "swiglu"):
            raise _for_gpu(f"the activation '{self.kind}'")
        if self.kind == "swiglu" and self.fusion != 1:
            raise _for_gpu(f"swiglu_fusion={self.fusion}")
        if self.limit_after:
            raise _for_gpu("swiglu_limit_after_activation")

    @property
    def operands(self) -> int:
        """How many of the first layer's results make one of its own."""
        return 2 if self.kind == "swiglu" else 1

    def __call__(self, x: Tensor) -> Tensor:
        if self.kind != "swiglu":
            return _PLAIN_ACTIVATIONS[self.kind](x)
        pairs = x.reshape([x.shape[0], x.shape[1] // 2, 2])
        gate, linear = pairs[..., 0], pairs[..., 1]
        if self.limit < math.inf:
            gate, linear = ops.minimum(gate, self.limit), ops.clip(linear, -self.limit, self.limit)
        return gate * ops.sigmoid(self.alpha * gate) * (linear + self.beta)


@rules.rule("MoE", 1, name="moe")
def moe(
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    bias1: Tensor | None = None,
    w2: Tensor | None = None,
    bias2: Tensor | None = None,
    w3: Tensor | None = None,
    bias3: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit: float = math.inf,
    swiglu_fusion: int = 0,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    """The CPU kernel routes in the same way with `use_sparse_mixer` as without."""
    if w3 is not None or bias3 is not None:
        raise _for_gpu("a third layer, fc3")
    activation = _Activation(
        activation_type, activation_alpha, activation_beta, swiglu_limit, swiglu_fusion, swiglu_limit_after_activation
    )  # fmt: skip
    logits, w2 = _scores(logits, x, w1), required(w2, "fc2_experts_weights")
    count, width, inner = logits.shape[1], x.shape[-1], _inner_size(x, w2)

    def layer(w: Tensor, rows: Size, depth: Size) -> _Layer:
        w = w.reshape([count, rows, depth])  # Older models declare the last two sizes the other way round.
        return lambda a, expert: a @ ops.take(w, expert).widen().transpose([1, 0])

    chosen = _best(logits, k)
    if normalize_routing_weights:
        shares = ops.softmax(ops.take_along_axis(logits, chosen, 1), 1)
    else:
        shares = ops.take_along_axis(ops.softmax(logits, 1), chosen, 1)
    first, second = layer(w1, inner * activation.operands, width), layer(w2, width, inner)
    return _mixed(x, chosen, shares, count, _biased(first, bias1), activation, _biased(second, bias2))


@rules.rule("QMoE", 1, name="quantized_moe")
def quantized_moe(
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    scales1: Tensor | None = None,
    bias1: Tensor | None = None,
    w2: Tensor | None = None,
    scales2: Tensor | None = None,
    bias2: Tensor | None = None,
    w3: Tensor | None = None,
    scales3: Tensor | None = None,
    bias3: Tensor | None = None,
    zeros1: Tensor | None = None,
    zeros2: Tensor | None = None,
    zeros3: Tensor | None = None,
    router_weights: Tensor | None = None,
    *float_scales: Tensor | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit: float = math.inf,
    swiglu_fusion: int = 0,
    swiglu_limit_after_activation: int = 0,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    block_size: int = 0,
    accuracy_level: int = 0,
    weights_prepacked: int = -1,
) -> Tensor:
    """Unlike MoE's, its CPU kernel normalises the softmax over the chosen experts whether or not it is asked to."""
    bits = expert_weight_bits
    if any(each is not None for each in (w3, scales3, bias3, zeros3)):
        raise _for_gpu("a third layer, fc3")
    if quant_type != "int" or any(each is not None for each in float_scales):
        raise _for_gpu("weights of 4- or 8-bit floats")
    if bits not in (2, 4, 8):
        raise _for_gpu(f"weights of {bits} bits")
    if not {fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits} <= {None, bits}:
        raise _for_gpu("layers that differ in their bits")
    if weights_prepacked == 1:
        raise Unsupported("its weights are laid out for one GPU; build the model for the CPU")
    scales1, scales2 = required(scales1, "fc1_scales"), required(scales2, "fc2_scales")
    check_rank(scales2, "fc2_scales", 2, 3)
    activation = _Activation(
        activation_type, activation_alpha, activation_beta, swiglu_limit, swiglu_fusion, swiglu_limit_after_activation
    )  # fmt: skip
    logits, w2 = _scores(logits, x, w1), required(w2, "fc2_experts_weights")
    x = ops.with_shape(x, [*x.shape[:-1], scales2.shape[1]])
    count, width, inner = logits.shape[1], x.shape[-1], _inner_size(x, w2, 8 // bits)

    chosen = _best(logits, k)
    if router_weights is None:
        shares = ops.softmax(ops.take_along_axis(logits, chosen, 1), 1)
    else:
        shares = ops.take_along_axis(ops.with_shape(router_weights.widen(), logits.shape), chosen, 1)
        if normalize_routing_weights:
            total = shares.sum(1, keepdims=True)
            shares = ops.where(ops.equal(total, 0), 0, shares / total)
        shares = ops.where(shares > _NEGLIGIBLE, shares, 0)
    first, second = (
        _packed_layer(w, scales, zeros, [count, rows, depth], bits, block_size, accuracy_level)
        for w, scales, zeros, rows, depth in (
            (w1, scales1, zeros1, inner * activation.operands, width),
            (w2, scales2, zeros2, width, inner),
        )
    )
    return _mixed(x, chosen, shares, count, _biased(first, bias1), activation, _biased(second, bias2))


def _scores(logits: Tensor, x: Tensor, w: Tensor) -> Tensor:
    check_rank(x, "input", 2, 3)
    check_rank(logits, "router_probs", 2)
    check_rank(w, "fc1_experts_weights", 3)
    return ops.with_shape(logits.widen(), [ops.product(x.shape[:-1]), w.shape[0]])


def _inner_size(x: Tensor, w2: Tensor, per_element: int = 1) -> Size:
    check_rank(w2, "fc2_experts_weights", 3)
    if w2.shape[1] == x.shape[-1]:
        return w2.shape[2] * per_element
    return heads.share(w2.shape[1] * w2.shape[2] * per_element, x.shape[-1], "features")


def _best(logits: Tensor, k: int) -> Tensor:
    """Of experts that tie, the later one wins."""
    if k < 1:
        raise InvalidModel(f"k must be positive, not {k}")
    ops.require(k <= logits.shape[1], "k is larger than the number of experts")
    return ops.narrow(ops.argsort(logits, 1), 1, logits.shape[1] - k, k)


def _packed_layer(
    w: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    shape: list[Size],
    bits: int,
    block_size: int,
    accuracy: int,
) -> _Layer:
    """`shape` is [experts, rows, depth]. Only the expert that is asked for is ever unpacked."""
    count, rows, depth = shape
    if not isinstance(depth, int):
        raise Unsupported("the hidden size must be static; pin it with --input-shape")
    check_rank(scales, "the scales", 2, 3)
    block = block_size if block_size > 0 and scales.rank == 3 else depth
    blocks, row_bytes = (
        quantization.block_count(depth, block),
        heads.share(depth, 8 // bits, "fields of a byte"),
    )
    # These are the forms for which onnxruntime has an int8 kernel. For 8 bits it has no other.
    is_rounded = (
        (bits == 8 or (bits == 4 and accuracy == quantization.INT8_ACTIVATIONS))
        and 0 < block_size <= quantization.LARGEST_INT8_BLOCK
        and depth % block == 0
        and all(each.is_constant and each.rank == 3 for each in (w, scales, zeros) if each is not None)
    )
    w, scales = w.reshape([count, rows, row_bytes]), scales.reshape([count, rows, blocks])

    def product(a: Tensor, expert: Tensor) -> Tensor:
        if zeros is not None and zeros.rank == 2:  # One for each row, packed along the rows.
            middle = fields(ops.take(zeros, expert), bits)[:rows, None].to(ops.F32)
        else:
            middle = quantization.zero_points(
                None if zeros is None else ops.take(zeros, expert), rows, blocks, bits
            )
        b = ops.pad(ops.take(w, expert), [(0, blocks * block * bits // 8 - row_bytes)])
        return quantization.blockwise_product(
            quantization.rounded_to_int8(a, block) if is_rounded else a,
            b.reshape([rows, blocks, block * bits // 8]),
            ops.take(scales, expert).widen(),
            middle,
            bits,
        )

    return product


def _biased(layer: _Layer, bias: Tensor | None) -> _Layer:
    def biased(a: Tensor, expert: Tensor) -> Tensor:
        y = layer(a, expert)
        return y if bias is None else y + ops.with_shape(ops.take(bias, expert).widen(), y.shape[1:])

    return biased


def _mixed(
    x: Tensor,
    chosen: Tensor,
    shares: Tensor,
    count: Size,
    first: _Layer,
    activation: _Activation,
    second: _Layer,
) -> Tensor:
    if 0 in x.shape:
        return x
    tokens = x.widen().reshape([chosen.shape[0], x.shape[-1]])
    results = routed(
        tokens, chosen, count, lambda rows, expert: second(activation(first(rows, expert)), expert)
    )
    return (results * shares[..., None]).sum(1).reshape(x.shape).to(x.dtype)
