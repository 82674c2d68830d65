"""What stock gets right and wrong of the ops in `standard/tf_idf.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("TfIdfVectorizer")
def tf_idf_vectorizer(x: Tensor, *, mode: str, ngram_indexes: list[int]) -> bool:
    return x.is_static and mode == "TF" and ngram_indexes == [*range(len(ngram_indexes))]


linalg.fault(
    "TfIdfVectorizer",
    "stock mishandles dynamic dims, and the modes IDF and TFIDF",
    witness="""(int32[n4] x = {1, 1, 2, 3}) => (float[2] y) { y = TfIdfVectorizer<mode="IDF", min_gram_length=1,
        max_gram_length=1, max_skip_count=0, ngram_counts=[0], ngram_indexes=[0, 1], pool_int64s=[1, 2]>(x) }""",
)
