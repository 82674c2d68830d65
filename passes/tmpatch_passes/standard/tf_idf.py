"""TfIdfVectorizer, on integer tokens."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.lookup import find

rules = RuleSet("decompose-onnx-tf-idf", "TfIdfVectorizer")


def _occurrences(tokens: Tensor, grams: np.ndarray, max_skip: int) -> Tensor:
    """For each row, skip and start: which of `grams` stands there, or `len(grams)`."""
    rows, length = tokens.shape
    start, stride = ops.arange(length), ops.arange(max_skip + 1)[:, None] + 1
    # A prefix is known by the first gram that has it, so a prefix and a token make one small key.
    found, prefixes = ops.constant(0), np.zeros(len(grams), np.int64)
    for step, column in enumerate(grams.T):
        token = find(tokens, column)[:, ops.minimum(start + stride * step, length - 1)]
        keys = prefixes * (len(grams) + 1) + _first_places(column)
        found, prefixes = find(found * (len(grams) + 1) + token, keys), _first_places(keys)
    fits = start + stride * (grams.shape[1] - 1) < length
    return ops.where(fits, found, len(grams)).reshape([rows, (max_skip + 1) * length])


def _first_places(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


@rules.rule("TfIdfVectorizer", 9)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    pool_strings: list[str] | None,
    weights: list[float] | None,
) -> Tensor:
    if pool_strings or pool_int64s is None:
        raise Unsupported("MLIR tensors cannot hold strings; turn words into integers outside the model")
    pools = np.split(np.array(pool_int64s, np.int64), ngram_counts[1:])
    sizes = [len(pool) / length for length, pool in enumerate(pools, 1)]
    if (
        any(size % 1 for size in sizes)
        or sum(sizes) != len(ngram_indexes)
        or min(ngram_indexes, default=-1) < 0
    ):
        raise InvalidModel("ngram_counts and ngram_indexes do not describe the pool")
    if x.rank not in (1, 2) or mode not in ("TF", "IDF", "TFIDF") or max_skip_count < 0:
        raise InvalidModel(f"it cannot count n-grams of {x} in mode '{mode}', with {max_skip_count} skips")
    if weights and len(weights) != len(ngram_indexes):
        raise InvalidModel(f"it has {len(weights)} weights for {len(ngram_indexes)} n-grams")
    tokens = (x if x.rank == 2 else x[None]).to(ops.I64)
    counts = []
    for length, pool in enumerate(pools, 1):
        count = ops.full([tokens.shape[0], len(pool) // length + 1], 0, ops.F32)
        if len(pool) and min_gram_length <= length <= max_gram_length:
            found = _occurrences(tokens, pool.reshape(-1, length), max_skip_count if length > 1 else 0)
            count = ops.scatter(count, found, ops.full(found.shape, 1, ops.F32), 1, "add")
        counts.append(count[:, :-1])
    y = ops.concat(counts, 1)
    y = ops.minimum(y, 1) if mode == "IDF" else y
    y = y * ops.constant(weights) if weights and mode != "TF" else y
    blank = ops.full([tokens.shape[0], max(ngram_indexes) + 1], 0, ops.F32)
    y = ops.scatter(blank, ops.broadcast_to(ops.constant(ngram_indexes), y.shape), y, 1, "add")
    return y if x.rank == 2 else y[0]
