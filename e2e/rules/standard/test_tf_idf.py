"""TfIdfVectorizer, on integer tokens."""

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["TfIdfVectorizer"], 4))


def test_each_mode_with_skips_and_shuffled_columns():
    pool = {
        "pool_int64s": [1, 2, 1, 2],
        "ngram_counts": [0, 2],
        "ngram_indexes": [2, 0, 1],
        "weights": [2.0] * 3,
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    answers = {"TF": f32(1, 2, 3), "IDF": f32(2, 2, 2), "TFIDF": f32(2, 4, 6)}
    assert_all_match(
        case("TfIdfVectorizer", i64(1, 1, 2, 5, 1), mode=mode, dynamic=True, expected=y, **pool, **lengths)
        for mode, y in answers.items()
    )
