"""Generating tokens one at a time, greedily or in beams. The sequences are as long as they may get from the start."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.decoders import Decoder
from tmpatch_passes.lib.token_rules import BANNED, TokenRules

# At first all beams hold the same prompt, so all but one are held back by this much.
_HELD_BACK = -1e9

_Choose = Callable[[Tensor, Size, Sequence[Tensor], bool], tuple[Tensor | None, Sequence[Tensor]]]
"""From the logits, the length so far, the state and whether this is the first token, to the row that each row
continues (None for its own) and the next state. A state starts with the sequences, and which entries are done."""


class _Beams(NamedTuple):
    sequences: Tensor
    is_done: Tensor
    totals: Tensor
    """Each row's logarithm of its probability."""
    best: Tensor
    best_scores: Tensor
    """For each batch entry, as many of its finished sequences as it has beams, the best first."""
    finished: Tensor
    history: Tensor


@dataclass
class Search:
    decoder: Decoder
    rules: TokenRules
    max_length: Size
    pad_token: int
    vocab_size: int

    def greedy(self) -> Tensor:
        """The end token is not written, and padding follows it."""

        def choose(
            logits: Tensor, length: Size, state: Sequence[Tensor], is_first: bool
        ) -> tuple[None, list[Tensor]]:
            sequences, is_done = state
            token = ops.argmax(self.rules.applied(logits, sequences, length, 1, is_first), 1)
            is_done = (is_done > 0) | ops.equal(token, self.rules.end_token)
            return None, [
                _appended(sequences, ops.where(is_done, self.pad_token, token), length),
                is_done.to(ops.I32),
            ]

        sequences = self._padded_prompt()
        return self._run(choose, [sequences, ops.full(sequences.shape[:1], 0, ops.I32)])[1][0]

    def in_beams(
        self, batch: Size, beams: Size, length_penalty: Tensor, early_stopping: int, keeps_history: bool
    ) -> list[Tensor]:
        """The best sequences as [batch, beams, length], their scores, and the scores of every token at each step."""
        rows, given, vocabulary = (
            batch * beams,
            self.decoder.prompt.shape[1],
            self._last(self.decoder.logits).shape[1],
        )
        entry, rank = ops.arange(batch)[:, None], ops.arange(2 * beams)

        def per_token(total: Tensor, length: Size) -> Tensor:
            return total / ops.constant(length).to(ops.F32) ** length_penalty

        def choose(
            logits: Tensor, length: Size, state: Sequence[Tensor], is_first: bool
        ) -> tuple[Tensor, _Beams]:
            now = _Beams(*state)
            was_done = now.is_done[:, None] > 0
            logits = ops.with_shape(logits, [rows, vocabulary])
            shifted = logits - logits.max(1, keepdims=True)
            scores = shifted - ops.log(ops.exp(shifted).sum(1, keepdims=True))
            scores = self.rules.applied(scores, now.sequences, length, beams, is_first) + now.totals[:, None]
            history = (
                ops.update_slice(now.history, scores[None], 0, length - given)
                if keeps_history
                else now.history
            )

            # Each beam can end in only one way, so twice as many candidates leave enough that go on.
            totals, picks = _largest(scores.reshape([batch, beams * vocabulary]), 2 * beams)
            sources, tokens = picks / vocabulary + entry * beams, picks % vocabulary
            ends = ops.equal(tokens, self.rules.end_token)
            finishes = ops.narrow(ends, 1, 0, beams) & ~was_done
            best, best_scores = _merged(
                now,
                ops.take(now.sequences, ops.narrow(sources, 1, 0, beams)),
                ops.where(finishes, per_token(ops.narrow(totals, 1, 0, beams), length), -math.inf),
            )
            finished = now.finished + finishes.to(ops.I32).sum(1).to(ops.I32)
            is_done = finished >= beams
            if not early_stopping:
                # onnxruntime looks for an entry's best candidate at half its offset, so among other entries'.
                hope = ops.take(totals.reshape([2 * rows]), entry * beams + rank).max(1)
                is_done = is_done & ~(best_scores.min(1) < per_token(hope, length))

            going_on = _in_order((~ends).to(ops.I32), beams)
            sources, tokens, totals = (
                ops.where(was_done, idle, ops.take_along_axis(x, going_on, 1)).reshape([rows])
                for x, idle in ((sources, 0), (tokens, self.pad_token), (totals, 0))
            )
            sequences = _appended(ops.take(now.sequences, sources), tokens, length)
            is_done = (is_done | was_done[:, 0]).to(ops.I32)
            return sources, _Beams(sequences, is_done, totals, best, best_scores, finished, history)

        none = ops.full([batch], 0, ops.I32)
        start = _Beams(
            sequences=self._padded_prompt(),
            is_done=none,
            totals=ops.where(ops.arange(rows) % beams > 0, _HELD_BACK, ops.constant(0, ops.F32)),
            best=ops.full([batch, beams, self.max_length], self.pad_token, ops.I32),
            best_scores=ops.full([batch, beams], -math.inf, ops.F32),
            finished=none,
            history=ops.full(
                [self.max_length - given, rows, vocabulary] if keeps_history else [1], 0, ops.F32
            ),
        )
        length, state = self._run(choose, start)
        last = _Beams(*state)
        unfinished = ops.where(
            last.is_done[:, None] > 0, -math.inf, per_token(last.totals, length).reshape([batch, beams])
        )
        results = _merged(last, last.sequences.reshape([batch, beams, self.max_length]), unfinished)
        if keeps_history:
            results.append(last.history.reshape([self.max_length - given, batch, beams, vocabulary]))
        return results

    def _padded_prompt(self) -> Tensor:
        given = self.decoder.prompt.shape[1]
        ops.require(given < self.max_length, "max_length must be greater than the length of the prompt")
        place = ops.arange(self.max_length)
        return ops.where(
            place < given, ops.take(self.decoder.prompt, ops.minimum(place, given - 1), 1), self.pad_token
        )

    def _last(self, logits: Tensor) -> Tensor:
        """Without the columns that only pad the vocabulary."""
        check_rank(logits, "the logits", 3)
        last = ops.narrow(logits, 1, logits.shape[1] - 1, 1)[:, 0].to(ops.F32)
        last = ops.with_shape(last, [self.decoder.prompt.shape[0], last.shape[1]])
        return ops.narrow(last, 1, 0, self.vocab_size) if self.vocab_size > 0 else last

    def _run(self, choose: _Choose, start: Sequence[Tensor]) -> tuple[Size, Sequence[Tensor]]:
        """The final length and state."""
        decoder, count = self.decoder, len(start)
        rows, given = decoder.prompt.shape

        def advance(
            logits: Tensor, caches: Sequence[Tensor], length: Size, state: Sequence[Tensor], is_first: bool
        ) -> list[Tensor]:
            sources, state = choose(self._last(logits), length, state, is_first)
            axis = decoder.row_axis
            caches = [ops.with_shape(x, [*x.shape[:axis], rows, *x.shape[axis + 1 :]]) for x in caches]
            if sources is not None:
                caches = [ops.take(x, sources, axis) for x in caches]
            return [
                ops.constant(length + 1),
                *(ops.with_shape(x, like.shape) for x, like in zip(state, start)),
                *caches,
            ]

        def body(length: Tensor, *carried: Tensor) -> list[Tensor]:
            so_far = ops.maximum(length.item(), given + 1)
            logits, *caches = decoder.step(carried[0], so_far, carried[count:])
            return advance(logits, caches, so_far, carried[:count], False)

        def goes_on(length: Tensor, _: Tensor, is_done: Tensor, *rest: Tensor) -> Tensor:
            return (length < self.max_length) & ((1 - is_done).sum() > 0)

        length, *carried = ops.while_loop(
            goes_on, body, advance(decoder.logits, decoder.caches, given, start, True)
        )
        return length.item(), carried[:count]


def _appended(sequences: Tensor, tokens: Tensor, length: Size) -> Tensor:
    return ops.where(
        ops.equal(ops.arange(sequences.shape[1]), length), tokens[:, None].to(ops.I32), sequences
    )


def _merged(beams: _Beams, sequences: Tensor, scores: Tensor) -> list[Tensor]:
    """The best of those that have finished and these new ones, and their scores. Of equals, the older stays."""
    batch, count = beams.best_scores.shape
    scores = ops.concat([beams.best_scores, scores], 1)
    order = _in_order(scores, count)
    both = ops.concat([beams.best, sequences], 1)
    return [ops.gather(both, [ops.arange(batch)[:, None], order]), ops.take_along_axis(scores, order, 1)]


def _in_order(keys: Tensor, count: Size) -> Tensor:
    """Where the largest of each short row are, with equals in their order.

    By comparing all pairs, since IREE fails on a dynamic sort that is both before a loop and in it.
    """
    place, mine, other = ops.arange(keys.shape[1]), keys[:, :, None], keys[:, None]
    rank = ((other > mine) | (ops.equal(other, mine) & (place < place[:, None]))).to(ops.I32).sum(2)
    return ops.where(ops.equal(rank[:, None], ops.arange(count)[:, None]), place, 0).max(2)


def _largest(scores: Tensor, count: Size) -> tuple[Tensor, Tensor]:
    """Each row's largest few in order, and where they are. Sorting a whole vocabulary would take far longer."""
    place, column = ops.arange(count), ops.arange(scores.shape[1])

    def pick(i: Size, left: Tensor, picks: Tensor) -> list[Tensor]:
        best = ops.argmax(left, 1)[:, None]
        return [
            ops.where(ops.equal(column, best), -math.inf, left),
            ops.where(ops.equal(place, i), best, picks),
        ]

    start = [ops.maximum(scores, BANNED), ops.full([scores.shape[0], count], 0, ops.I64)]
    picks = ops.for_loop(count, pick, start)[1]
    return ops.take_along_axis(scores, picks, 1), picks
