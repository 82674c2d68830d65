"""What a search may generate next: penalties and bans on the scores of [rows, vocabulary]."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.decoders import for_each_beam
from tmpatch_passes.lib.marks import marked

BANNED = float(np.finfo(np.float32).min)
"""The score of a token that must not come next."""
# Whisper's first timestamp is at most this many steps into the audio.
_LATEST_FIRST_TIMESTAMP = 50


def banned(scores: Tensor, where: Tensor) -> Tensor:
    return ops.where(where, BANNED, scores)


@dataclass
class Timestamps:
    """Whisper's tokens from `first` on are times. They come in pairs, and never run backwards."""

    is_on: Tensor
    first: int
    end_of_text: int
    never: list[int]
    only_before_times: list[int]

    def applied(self, scores: Tensor, sequences: Tensor, length: Size) -> Tensor:
        token, place = ops.arange(scores.shape[1]), ops.arange(sequences.shape[1])
        is_time, times = token >= self.first, (sequences >= self.first) & (place < length)

        def is_among(tokens: list[int]) -> Tensor:
            return ops.equal(token[:, None], ops.constant(tokens)).to(ops.I32).sum(1) > 0

        def any_time(where: Tensor) -> Tensor:
            return (times & where).to(ops.I32).sum(1, keepdims=True) > 0

        has_begun, ends_in_time = any_time(place < length - 1), any_time(ops.equal(place, length - 1))
        is_opening = ends_in_time & has_begun & ~any_time(ops.equal(place, length - 2))
        latest_place = ops.where(times, place, -1).max(1, keepdims=True)
        latest = ops.where(ops.equal(place, latest_place), sequences, 0).sum(1, keepdims=True)
        ruled = banned(
            scores,
            is_among(self.never)
            | (has_begun & is_among(self.only_before_times))
            | (ends_in_time & ~is_opening & is_time)
            | (is_opening & (token < self.end_of_text))
            | (is_time & (token < ops.where(is_opening, latest, latest + 1)))
            | (~has_begun & (token > self.first + _LATEST_FIRST_TIMESTAMP)),
        )
        # A time must follow if all times together are likelier than any other token.
        best_other = ops.where(is_time, -math.inf, ruled).max(1, keepdims=True)
        is_open = is_time & (ruled > BANNED)
        odds = ops.where(is_open, ops.exp(ruled - best_other), 0).sum(1, keepdims=True)
        return ops.where(self.is_on, banned(ruled, (odds > 1) & ~is_time), scores)


@dataclass
class TokenRules:
    end_token: int
    min_length: Tensor | None
    repetition_penalty: Tensor | None
    no_repeat_ngram_size: int
    vocab_mask: Tensor | None
    first_mask: Tensor | None
    """For each batch entry, the tokens that may come first."""
    timestamps: Timestamps | None = None

    def applied(self, scores: Tensor, sequences: Tensor, length: Size, beams: Size, is_first: bool) -> Tensor:
        """Only the first `length` tokens of the `sequences` count."""
        vocabulary = scores.shape[1]
        if self.repetition_penalty is not None:
            penalty = self.repetition_penalty.reshape([]).to(scores.dtype)
            is_seen = marked(ops.where(ops.arange(sequences.shape[1]) < length, sequences, -1), vocabulary)
            scores = ops.where(is_seen, ops.where(scores < 0, scores * penalty, scores / penalty), scores)
        if self.no_repeat_ngram_size > 0:
            scores = banned(scores, marked(self._repeating(sequences, length), vocabulary))
        if self.vocab_mask is not None:
            scores = banned(scores, ops.equal(ops.with_shape(self.vocab_mask, [vocabulary]), 0))
        if self.first_mask is not None and is_first:
            scores = banned(
                scores, ops.equal(ops.with_shape(for_each_beam(self.first_mask, beams), scores.shape), 0)
            )
        if self.min_length is not None:
            is_early = self.min_length.reshape([]) > length
            scores = banned(scores, ops.equal(ops.arange(vocabulary), self.end_token) & is_early)
        return scores if self.timestamps is None else self.timestamps.applied(scores, sequences, length)

    def _repeating(self, sequences: Tensor, length: Size) -> Tensor:
        """Each token that once followed the same tokens that the sequence now ends in, and -1 for the others."""
        before, place = self.no_repeat_ngram_size - 1, ops.arange(sequences.shape[1])
        repeats = (place >= before) & (place < length)
        if before:
            back = ops.arange(before) + 1
            then = ops.take(sequences, ops.maximum(place[:, None] - back, 0), 1)
            now = ops.take(sequences, ops.maximum(length - back, 0), 1)
            repeats = repeats & ((~ops.equal(then, now[:, None])).to(ops.I32).sum(2) < 1)
        return ops.where(repeats, sequences, -1)
