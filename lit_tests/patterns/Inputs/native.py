"""A target that takes the ops that patterns build as they are, so that tests can see them."""

from tmpatch_passes.targets.linalg import linalg

_OPS = """Gelu Swish HardSwish HardSigmoid LayerNormalization RMSNormalization InstanceNormalization GroupNormalization
    LogSoftmax ConvTranspose ConvInteger MatMulInteger QLinearConv QLinearMatMul Clip com.microsoft.QGemm
    tmpatch.ScaledDotProductAttention"""

native = linalg.derive("native", native=_OPS.split())
