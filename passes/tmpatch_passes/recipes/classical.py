"""The tensor-valued ops of ai.onnx.ml."""

from collections import defaultdict
from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import FLOATS, Draw, recipe

_ML = "ai.onnx.ml"
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def _rows(d: Draw) -> np.ndarray:
    if d.op != "Imputer":
        d.widen(d.dtype())
    return d.values(d.integers(2, 1, 4), d.dtype())


def _floats(d: Draw, count: int, low: float = -1, high: float = 1) -> list[float]:
    """Without ties, so that no two classes score the same."""
    return d.rng.uniform(low, high, count).tolist()


def _transform(d: Draw) -> str | None:
    return d.pick(None, "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")


@recipe("ArrayFeatureExtractor", domain=_ML)
def array_feature_extractor(d: Draw) -> None:
    shape = d.shape(1, 3, empty=False)
    d.node(d.awkward(shape, d.dtype()), d.values([d.integer(1, 3)], np.int64, 0, shape[-1] - 1))


@recipe("Binarizer", domain=_ML)
def binarizer(d: Draw) -> None:
    d.node(d.values(d.shape(1), d.dtype()), threshold=d.maybe(d.pick(1.0, -0.5)))


@recipe("FeatureVectorizer", domain=_ML)
def feature_vectorizer(d: Draw) -> None:
    rows, widths = d.integer(1, 3), d.integers(d.integer(1, 3), 1, 3)
    d.node(*(d.values([rows, width], d.dtype()) for width in widths), inputdimensions=widths)


@recipe("Imputer", domain=_ML)
def imputer(d: Draw) -> None:
    dtype = d.dtype(among=(np.float32, np.int64))
    x = _rows(d)
    count = d.pick(1, x.shape[1])
    if dtype in FLOATS:
        missing = d.pick(np.nan, 1.0)
        d.node(d.sprinkle(x, [missing]), imputed_value_floats=_floats(d, count), replaced_value_float=missing)
    else:
        d.node(x, imputed_value_int64s=d.integers(count, 5, 9), replaced_value_int64=d.maybe(1))


@recipe("LabelEncoder", domain=_ML, versions=(2, 4))
def label_encoder(d: Draw) -> None:
    keys, shape = d.sample(5), d.shape(1, 3, empty=False)
    real = d.chance()
    named: dict[str, Any] = {"keys_floats": [float(key) for key in keys]} if real else {"keys_int64s": keys}
    if d.chance():
        named |= {"values_floats": _floats(d, len(keys)), "default_float": d.maybe(9.5)}
    else:
        named |= {"values_int64s": d.integers(len(keys), -9, 9), "default_int64": d.maybe(42)}
    d.node(d.values(shape, np.int64, 0, 5).astype(np.float32 if real else np.int64), **named)


@recipe("Normalizer", domain=_ML)
def normalizer(d: Draw) -> None:
    # On negative data, the spec's formulas and both oracles all differ.
    d.node(d.values(d.shape(1, 2, empty=False), d.dtype(), 1, 5), norm=d.pick("MAX", "L1", "L2"))


@recipe("OneHotEncoder", domain=_ML)
def one_hot_encoder(d: Draw) -> None:
    d.node(
        d.values(d.shape(1, 2, empty=False), np.int64, 0, 5).astype(d.dtype()),
        cats_int64s=d.sample(5),
        zeros=d.maybe(1),
    )


@recipe("Scaler", domain=_ML)
def scaler(d: Draw) -> None:
    x = _rows(d)
    count = d.pick(1, x.shape[1])
    d.node(x, offset=_floats(d, count), scale=_floats(d, count))


@recipe("LinearClassifier LinearRegressor", domain=_ML)
def linear_model(d: Draw) -> None:
    x, classifies = _rows(d), d.op == "LinearClassifier"
    count = d.integer(2 if classifies else 1, 4)
    d.results(
        x,
        outputs=1 + classifies,
        coefficients=_floats(d, count * x.shape[1]),
        intercepts=_floats(d, count),
        targets=count,
        classlabels_ints=d.sample(9, count),
        multi_class=d.flag(),
        post_transform=_transform(d) if count > 1 else None,
    )


@recipe("SVMClassifier SVMRegressor", domain=_ML)
def svm(d: Draw) -> None:
    x = _rows(d)
    named: dict[str, Any] = {
        "kernel_type": d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.25, d.pick(0.0, 0.5), d.pick(2.0, 3.0)],
    }
    if d.op == "SVMRegressor":
        count = d.integer(1, 4)
        d.node(
            x,
            n_supports=count,
            support_vectors=_floats(d, count * x.shape[1]),
            coefficients=_floats(d, count),
            rho=_floats(d, 1),
            one_class=d.flag(),
            **named,
        )
        return
    classes = d.integer(2, 4)
    vectors, pairs = d.integers(classes, 1, 2), classes * (classes - 1) // 2
    if d.chance(0.3):
        named |= {"prob_a": _floats(d, pairs, -2, -0.5), "prob_b": _floats(d, pairs)}
    d.results(
        x,
        outputs=2,
        classlabels_ints=d.sample(9, classes),
        vectors_per_class=vectors,
        rho=_floats(d, pairs),
        support_vectors=_floats(d, sum(vectors) * x.shape[1]),
        coefficients=_floats(d, sum(vectors) * (classes - 1)),
        **named,
    )


def _with_gaps(d: Draw) -> np.ndarray:
    x = _rows(d)
    return d.sprinkle(x, [np.nan, 0, 1]) if x.dtype in FLOATS and d.chance(0.3) else x


@recipe("TreeEnsembleClassifier TreeEnsembleRegressor", domain=_ML)
def forest(d: Draw) -> None:
    x, classifies = _with_gaps(d), d.op == "TreeEnsembleClassifier"
    count, prefix = (d.integer(2, 4), "class") if classifies else (d.integer(1, 3), "target")
    # A binary classifier is usually stored as the score of one class.
    scored = 1 if classifies and count == 2 else count
    table: dict[str, Any] = defaultdict(list)

    def add(kind: str, **row: Any) -> None:
        for name, value in row.items():
            table[f"{kind}_{name}"].append(value)

    for tree in range(d.integer(1, 3)):
        branches = d.integer(0 if tree else 1, 4)
        for node in range(2 * branches + 1):
            splits = node < branches
            add(
                "nodes",
                treeids=tree,
                nodeids=node,
                featureids=d.integer(0, x.shape[1] - 1),
                values=d.pick(-1.0, 0.0, 0.5, 1.0),
                modes=d.pick(*_MODES) if splits else "LEAF",
                truenodeids=(2 * node + 1) * splits,
                falsenodeids=(2 * node + 2) * splits,
                missing_value_tracks_true=d.pick(0, 1) * splits,
            )
            for target in range(0 if splits else scored):
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=_floats(d, 1, 0.01, 0.4)[0])
    d.results(
        x,
        outputs=1 + classifies,
        classlabels_int64s=list(range(count)),
        n_targets=count,
        base_values=d.maybe(_floats(d, count), 0 if classifies and count == 2 else 0.5),
        post_transform=_transform(d) if scored > 1 else None,
        aggregate_function=d.pick(None, "SUM", "AVERAGE", "MIN", "MAX"),
        **table,
    )


@recipe("TreeEnsemble", domain=_ML)
def tree_ensemble(d: Draw) -> None:
    x, targets = _with_gaps(d), d.integer(1, 3)
    table: dict[str, Any] = defaultdict(list)
    nodes = leaves = 0
    for _ in range(d.integer(1, 3)):
        branches = d.integer(1, 4)
        table["tree_roots"].append(nodes)
        for node in range(branches):
            for side, child in (("true", 2 * node + 1), ("false", 2 * node + 2)):
                is_leaf = child >= branches
                table[f"nodes_{side}leafs"].append(int(is_leaf))
                table[f"nodes_{side}nodeids"].append(leaves + child - branches if is_leaf else nodes + child)
        nodes, leaves = nodes + branches, leaves + branches + 1
    modes = d.values([nodes], np.uint8, 0, 6)
    x = np.rint(x) if 6 in modes else x  # onnxruntime truncates a value before it looks for it in a set
    members = [value for mode in modes if mode == 6 for value in (d.pick(-1, 0), 1, np.nan)]
    d.node(
        x,
        n_targets=targets,
        nodes_modes=d.tensor(modes),
        nodes_featureids=d.integers(nodes, 0, x.shape[1] - 1),
        nodes_splits=d.tensor(d.values([nodes], np.int64, -1, 1).astype(x.dtype)),
        nodes_missing_value_tracks_true=d.maybe(d.integers(nodes, 0, 1)),
        membership_values=d.tensor(np.array(members, x.dtype)) if members else None,
        leaf_targetids=d.integers(leaves, 0, targets - 1),
        leaf_weights=d.tensor(d.values([leaves], x.dtype)),
        aggregate_function=d.pick(None, 0, 1, 2, 3),
        post_transform=d.pick(None, 0, 3) if targets > 1 else None,  # No oracle is right on 1 and 2.
        **table,
    )


@recipe("TfIdfVectorizer")
def tf_idf(d: Draw) -> None:
    singles, pairs = d.sample(4), [divmod(pair, 4) for pair in d.sample(16, 3)]
    triples = [(code // 4, code // 2 % 2, code % 2) for code in d.sample(8, 2)] if d.chance(0.3) else []
    count, shortest = len(singles) + len(pairs) + len(triples), d.integer(1, 2)
    d.node(
        d.values(d.pick([6], [2, 5], [1], [2, 2]), d.dtype(), 0, 3),
        min_gram_length=shortest,
        max_gram_length=d.integer(shortest, 2 + bool(triples)),
        max_skip_count=d.integer(0, 2),
        mode=d.pick("TF", "IDF", "TFIDF"),
        ngram_counts=[0, len(singles), len(singles) + 2 * len(pairs)][: 2 + bool(triples)],
        ngram_indexes=list(range(count)) if d.chance(0.7) else d.sample(count + 1, count),
        pool_int64s=[*singles, *(token for gram in (*pairs, *triples) for token in gram)],
        weights=d.maybe(_floats(d, count, 0.5, 2)),
    )
