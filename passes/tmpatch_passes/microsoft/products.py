"""onnxruntime's fused products of matrices."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.activations import softplus_with_factors, tanh_with_factors
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.linear_attention import recurrence

rules = RuleSet("decompose-microsoft-products", "FusedMatMul, FusedGemm and their kin", "com.microsoft")

_STANDARD_ACTIVATIONS = [
    "Elu",
    "HardSigmoid",
    "LeakyRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]


@rules.rule("FusedMatMul", 1)
@rules.rule("TransposeMatMul", 1, name="transpose_matmul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    if (transBatchA or transBatchB) and (a.rank != b.rank or a.rank < 3):
        raise InvalidModel(f"transBatchA and transBatchB need one rank of at least 3, not {a} and {b}")

    def arranged(x: Tensor, transposed: int, rows_first: int) -> Tensor:
        x = ops.moveaxis(x, 0, -2) if rows_first else x
        return (ops.moveaxis(x, -1, -2) if transposed and x.rank > 1 else x).widen()

    y = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return (y if alpha == 1 else y * alpha).to(a.dtype)


@rules.rule("FusedGemm", 1)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    operands = (None if x is None else x.widen() for x in (a, b, c))
    y: Tensor = ops.onnx("Gemm", *operands, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation in _STANDARD_ACTIVATIONS:
        y = ops.onnx(activation, y, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)
    elif activation in ("ScaledTanh", "ParametricSoftplus"):
        if activation_alpha is None or activation_beta is None:
            raise InvalidModel(f"{activation} needs activation_alpha and activation_beta")
        activate = tanh_with_factors if activation == "ScaledTanh" else softplus_with_factors
        y = activate(y, alpha=activation_alpha, beta=activation_beta)
    elif activation:
        raise Unsupported(
            f"the activation {activation!r} is unknown; use the model from before it was optimised"
        )
    return y.to(a.dtype)


@rules.rule("GemmFastGelu", 1)
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = ops.onnx("FastGelu", x.widen() @ weights.widen(), bias, domain="com.microsoft")
    return y.to(x.dtype)


@rules.rule("CDist", 1)
def pairwise_distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    if metric not in ("euclidean", "sqeuclidean"):
        raise Unsupported(f"the metric {metric!r} is unknown; onnxruntime has euclidean and sqeuclidean")
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    # In float64, since the terms cancel for points that are close.
    left, right = a.to(ops.F64), b.to(ops.F64).transpose([1, 0])
    squares = (left * left).sum(1, keepdims=True) + (right * right).sum(0) - 2 * (left @ right)
    squares = ops.maximum(squares, 0)
    return (ops.sqrt(squares) if metric == "euclidean" else squares).to(a.dtype)


@rules.rule("LinearAttention", 1, name="linear_attention_of_onnxruntime", same_as_standard=True)
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Tensor]:
    """It also takes fewer query or key heads than value heads. The key's width tells how many it has."""
    if state_window:
        raise Unsupported(
            "a window of states is for speculative decoding; build the model with state_window=0"
        )
    q, v = heads.split_heads(q, q_num_heads), heads.split_heads(v, kv_num_heads)
    check_rank(k, "key", 3)
    k = heads.split_heads(k, heads.share(k.shape[2], q.shape[3], "features"))
    return recurrence(q, k, v, past, decay, beta, update_rule, scale)
