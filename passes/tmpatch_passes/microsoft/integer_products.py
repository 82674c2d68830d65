"""onnxruntime's ops around a product of 8-bit codes."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.attention import attend_projected
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.rnn import Product, Recurrence, long_short_term_memory

rules = RuleSet(
    "decompose-microsoft-integer-products",
    "QGemm, QAttention, DynamicQuantizeMatMul and their kin",
    "com.microsoft",
)


@rules.rule("MatMulIntegerToFloat", 1)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = quantization.integer_product(a, a_zero, b, b_zero).to(ops.F32)
    # onnxruntime's optimiser takes the two scales from a Mul in either order, so a vector is for columns.
    y = sums * quantization.product_scale(a, a_scale[None] if a_scale.rank == 1 else a_scale, b, b_scale)
    return (y if bias is None else y + bias.widen()).to(a_scale.dtype)


@rules.rule("DynamicQuantizeMatMul", 1)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = quantization.quantized_by_range(a.widen())
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias).to(a.dtype)


@rules.rule("QGemm", 1, name="qgemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    if (y_scale is None) != (y_zero is None):
        ops.tolerate("it has only one of y_scale and y_zero_point, which is applied alone, as in onnxruntime")
    a, b = (x.transpose([1, 0]) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    sums = quantization.integer_product(a, quantization.scalar(a_zero), b, b_zero)
    sums = sums if c is None else sums + ops.broadcast_to(c, sums.shape)
    scale = quantization.scalar(a_scale) * alpha * quantization.per_channel(b_scale, 1, sums)
    y = sums * (scale if y_scale is None else scale / quantization.scalar(y_scale))
    return y if y_zero is None else quantization.saturated(y, quantization.scalar(y_zero), y_zero.dtype)


@rules.rule("QAttention", 1, name="qattention")
def qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    check_rank(x, "input", 3)
    check_rank(weights, "weights", 2)
    results = attend_projected(
        matmul_integer_to_float(x, weights, x_scale.widen(), weight_scale, x_zero, weight_zero, bias),
        mask,
        past,
        num_heads=num_heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
    )
    return [result.to(bias.dtype) for result in results]


@rules.rule("DynamicQuantizeLSTM", 1, name="dynamic_quantize_lstm")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero: Tensor | None = None,
    *,
    hidden_size: int,
    direction: str = "forward",
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """The input is quantised once for all steps, and the state anew at each."""
    check_rank(x, "X", 3)
    if sequence_lens is not None:  # Steps that no sequence reaches have no say in the input's range.
        x = ops.where(ops.iota(x.shape, 0) < sequence_lens.max(), x, 0)
    how = Recurrence(hidden_size, direction, 0, activations, activation_alpha, activation_beta, clip)

    def product(weights: Tensor, scale: Tensor | None, zero: Tensor | None, width: Size) -> Product:
        if scale is None or zero is None:
            raise InvalidModel("W and R each need a scale and a zero point")
        weights = ops.with_shape(weights, [how.ways, width, 4 * hidden_size])
        parts = [(weights[way], scale[way], zero[way]) for way in range(how.ways)]
        return lambda way, rows: dynamic_quantize_matmul(rows, *parts[way])

    times_w, times_r = product(w, w_scale, w_zero, x.shape[2]), product(r, r_scale, r_zero, hidden_size)
    return long_short_term_memory(
        how, x, times_w, times_r, b, sequence_lens, initial_h, initial_c, p, input_forget
    )


@rules.rule("MatMulInteger16", 1, name="matmul_integer16")
def matmul_integer16(a: Tensor, b: Tensor) -> Tensor:
    return quantization.integer_product(a, None, b, None).to(
        ops.U32 if a.dtype.is_unsigned and b.dtype.is_unsigned else ops.I32
    )
