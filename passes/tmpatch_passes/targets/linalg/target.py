"""The target itself. The other modules here fill it in, one op family each."""

from __future__ import annotations

from tmpatch import MlirBackend, Target
from tmpatch.targets import FOLD_LIMIT
from tmpatch_passes.targets.linalg.passes.half_precision import keep_halves_wide
from tmpatch_passes.targets.linalg.passes.weights import fold_weights

ONNX_TO_TORCH = "torch-onnx-to-torch-backend-pipeline"
# The ops that torch-mlir's own ONNX tests keep whole.
_KEPT_WHOLE = "aten.flatten.using_ints,aten.adaptive_avg_pool1d,aten.unflatten.int"

# The function opset below which stock skips an op's converter, where the op is older than that.
_OPSET_FLOORS = {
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


def short_pipeline(kept_whole: str = "") -> str:
    decompose = "torch-decompose-complex-ops" + (f"{{legal-ops={kept_whole}}}" if kept_whole else "")
    return f"func.func(convert-torch-onnx-to-torch,{decompose},canonicalize)"


linalg = Target(
    "linalg",
    MlirBackend(
        name="linalg",
        to_torch=f"{ONNX_TO_TORCH}{{backend-legal-ops={_KEPT_WHOLE}}}",
        from_torch="torch-backend-to-linalg-on-tensors-backend-pipeline",
        short_to_torch=short_pipeline(_KEPT_WHOLE),
    ),
    "linalg on tensors, by torch-mlir",
    opset_floors=_OPSET_FLOORS,
    options={"narrow_arithmetic": False, "fold_limit": FOLD_LIMIT},
    passes=[keep_halves_wide, fold_weights],
)
