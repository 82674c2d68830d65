"""TfIdfVectorizer, on integer tokens."""

from __future__ import annotations

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.ml import distinct_floats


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
        weights=d.maybe(distinct_floats(d, count, 0.5, 2)),
    )
