"""Which ops IREE computes alike, be they aten ops or nodes that are left to stock."""

from __future__ import annotations

from tmpatch import Call


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPES = _names("""
    view unsqueeze squeeze unflatten collapse split_dim tensor_static_info_cast
    Identity Dropout Reshape Squeeze Unsqueeze Flatten""")
PERMUTATIONS = _names("permute Transpose DepthToSpace SpaceToDepth Einsum")
SLICES = _names("slice Slice Split")
JOINS = _names("cat Concat")
CASTS = _names("to Cast CastLike")
CHOICES = _names("where Where")
ARITHMETIC = _names("""
    add sub mul div addcmul neg abs clamp maximum minimum floor ceil round sqrt rsqrt exp expm1 log log1p
    erf tanh sigmoid
    Add Sub Mul Div Sum Mean Neg Abs Clip Max Min Floor Ceil Round Sqrt Exp Log Erf Tanh Sigmoid BatchNormalization
    Relu LeakyRelu PRelu Elu Selu Celu Gelu Mish HardSigmoid HardSwish Softplus Softsign""")
LOGIC = _names("""
    lt le gt ge eq ne logical_and logical_or logical_xor logical_not
    Less LessOrEqual Greater GreaterOrEqual Equal And Or Xor Not""")
PRODUCTS = _names("mm bmm convolution MatMul Gemm Conv ConvTranspose MatMulInteger ConvInteger Einsum")
REDUCTIONS = _names("""
    sum mean prod max min softmax avg_pool1d avg_pool2d avg_pool3d
    ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare ReduceMax ReduceMin ArgMax ArgMin
    AveragePool LpPool GlobalAveragePool GlobalLpPool GlobalMaxPool Softmax LogSoftmax Hardmax SoftmaxCrossEntropyLoss
    LayerNormalization InstanceNormalization GroupNormalization LRN STFT""")
READS_ONLY_SIZES = _names("Shape Size EyeLike")


def kind_of(call: Call) -> str:
    """Its name without the dialect and the overload."""
    return call.name.split(".")[:2][-1]
