"""Facts about stock's converters that every op family needs."""

from __future__ import annotations

from tmpatch import RuleSet, Tensor, ops

# The function opset below which stock skips an op's converter, where the op is older than that.
_STOCK_OPSETS = {
    **dict.fromkeys(["Reshape"], 5),
    **dict.fromkeys(["Elu", "Exp", "HardSigmoid", "InstanceNormalization", "Selu", "Tile"], 6),
    **dict.fromkeys(["Add", "Div", "Greater", "Mul"], 7),
    **dict.fromkeys(["Shape", "Upsample"], 9),
    **dict.fromkeys(["Concat", "ConvTranspose", "Flatten", "Resize", "Scan", "TopK"], 11),
    **dict.fromkeys(["Dropout", "MaxPool"], 12),
    **dict.fromkeys(["Ceil", "Erf", "Floor", "GatherElements", "GatherND", "Less", "LogSoftmax", "Loop"], 13),
    **dict.fromkeys(["MeanVarianceNormalization", "Mod", "NegativeLogLikelihoodLoss", "NonZero"], 13),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceProd", "Slice", "Softmax", "Unsqueeze"], 13),
    **{"GlobalLpPool": 2, "BatchNormalization": 15, "GreaterOrEqual": 16, "RoiAlign": 16, "GridSample": 17},
    **{"LpPool": 18, "DFT": 20, "Softsign": 22},
}


# The reason of a rule for which no form is known that stock gets wrong.
ONLY_TYPES = "stock is right; the rule gives the result's type, and takes over empty tensors as a precaution"


def family(flag: str, summary: str, domain: str = "") -> RuleSet:
    return RuleSet(flag, summary, domain, _STOCK_OPSETS)


def broadcasts_statically(*operands: Tensor | None) -> bool:
    """Whether the types alone show how these broadcast. Stock never stretches a dynamic dim that is 1."""
    shapes = [x.shape for x in operands if x is not None]
    shape = ops.broadcast_shapes(*shapes)
    return not any(ops.broadcasts_at_run_time(each, shape) for each in shapes)


def are_constant(*operands: Tensor | None) -> bool:
    return all(x is None or x.is_constant for x in operands)
