"""The search ops. The sweep draws their other forms."""

import numpy as np

from e2e.harness import assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, contrib
from tmpatch_passes.recipes.lib import language_models

IDS, LENGTH, ONE = np.int32([[8, 1, 2], [3, 4, 5]]), np.int32([9]), np.int32([1])


def gpt(**attributes):
    return {"decoder": language_models.gpt(np.random.default_rng(0)), "pad_token_id": 8, **attributes}


def test_one_row_ends_before_the_other():
    def greedy(end):
        return contrib(
            "GreedySearch", IDS, LENGTH, constants=[1], **gpt(eos_token_id=end, no_repeat_ngram_size=1)
        )

    first, second = (set(row[3:-1]) for row in greedy(-2).expected[0])
    case = greedy(int(min(first ^ second)))
    assert case.expected[0][:, -2:].tolist().count([8, 8]) == 1
    assert_all_match([case])


def test_greedy_search_with_an_encoder_is_refused():
    model, _ = single_node("GreedySearch", [IDS, LENGTH], **gpt(eos_token_id=0, model_type=1), **MICROSOFT)
    assert_refused(model, "use BeamSearch with one beam")


def test_more_sequences_than_beams_are_refused():
    inputs = [IDS, LENGTH, None, ONE, 2 * ONE]
    model, _ = single_node("BeamSearch", inputs, constants=[3, 4], **gpt(eos_token_id=0), **MICROSOFT)
    assert_refused(model, "larger than num_beams")
