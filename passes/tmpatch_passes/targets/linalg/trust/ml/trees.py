"""What stock gets wrong of the ops in `ml/trees.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import ML, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

_STUMP = """nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[1, 0, 0], nodes_values=[0.0, 0.0, 0.0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0]"""


linalg.fault(
    "TreeEnsembleRegressor",
    NO_CONVERTER,
    witness=f"""(float[4,2] x) => (float[4,1] y) {{ y = ai.onnx.ml.TreeEnsembleRegressor<{_STUMP}, n_targets=1,
        target_treeids=[0, 0], target_nodeids=[1, 2], target_ids=[0, 0], target_weights=[0.25, 0.75]>(x) }}""",
    domain=ML,
    opset=3,
)
linalg.fault(
    "TreeEnsembleClassifier",
    NO_CONVERTER,
    witness=f"""(float[4,2] x) => (int64[4] y, float[4,2] z) {{ y, z = ai.onnx.ml.TreeEnsembleClassifier<{_STUMP},
        classlabels_int64s=[0, 1], class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 0],
        class_weights=[0.25, 0.75]>(x) }}""",
    domain=ML,
    opset=3,
)
linalg.fault(
    "TreeEnsemble",
    NO_CONVERTER,
    witness="""(float[4,2] x) => (float[4,1] y) { y = ai.onnx.ml.TreeEnsemble<n_targets=1, tree_roots=[0],
        nodes_modes=uint8[1]{0}, nodes_featureids=[1], nodes_splits=float[1]{0}, nodes_truenodeids=[0],
        nodes_trueleafs=[1], nodes_falsenodeids=[1], nodes_falseleafs=[1], leaf_targetids=[0, 0],
        leaf_weights=float[2]{3, 4}>(x) }""",
    domain=ML,
)
