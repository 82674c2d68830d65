"""The ops that run a language model until its text ends."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe
from tmpatch_passes.recipes.lib import language_models
from tmpatch_passes.recipes.lib.contrib import CONTRIB
from tmpatch_passes.recipes.lib.language_models import VOCABULARY, WIDTH

_FIRST_TIMESTAMP = 6


def _number(d: Draw, value: float | None, dtype: Any = np.int32) -> Value | None:
    return None if value is None else d.parameter(np.array([value], dtype))


def _tokens(d: Draw, batch: int, length: int, pad: int) -> tuple[Value, np.ndarray | None]:
    """Some rows are padded on the left, but none is all padding. And perhaps a mask."""
    ids = d.rng.integers(0, VOCABULARY, [batch, length]).astype(np.int32)
    ids[-1, : d.integer(0, length)] = pad
    ids[:, -1] = (pad + d.rng.integers(1, VOCABULARY, batch)) % VOCABULARY
    mask = d.values(ids.shape, np.int32, 0, 1)
    mask[:, -1] = 1
    return d.input(ids), d.maybe(mask, 0.3)


def _masks(d: Draw, batch: int) -> list[np.ndarray | None]:
    """Each bans one token."""
    masks = [np.arange(VOCABULARY) != d.rng.integers(0, VOCABULARY, shape) for shape in ([1], [batch, 1])]
    return [d.maybe(mask.astype(np.int32), 0.3) for mask in masks]


@recipe("GreedySearch", widen=False, **CONTRIB)
def greedy_search(d: Draw) -> None:
    (batch, given), (pad, end) = d.integers(2, 1, 3), d.integers(2, 0, VOCABULARY - 1)
    longest, (ids, mask) = given + d.integer(1, 6), _tokens(d, batch, given, pad)
    d.node(
        ids,
        _number(d, longest),
        # If every row ends sooner, onnxruntime leaves the rest of its output unwritten.
        _number(d, longest - 1),
        _number(d, d.pick(None, 1.0, 1.5), np.float32),
        *_masks(d, batch),
        mask,
        decoder=language_models.gpt(d.rng),
        init_decoder=d.maybe(language_models.gpt(d.rng), 0.3),
        eos_token_id=end,
        pad_token_id=pad,
        no_repeat_ngram_size=d.pick(None, 0, 2, 3),
        vocab_size=d.pick(None, -1, VOCABULARY),
    )


@recipe("BeamSearch WhisperBeamSearch", widen=False, **CONTRIB)
def beam_search(d: Draw) -> None:
    (batch, length, beams), (pad, end) = d.integers(3, 1, 3), d.integers(2, 0, _FIRST_TIMESTAMP - 1)
    kind = 2 if d.op == "WhisperBeamSearch" else d.pick(0, 0, 1, 1, 2)
    source, mask = _tokens(d, batch, length, pad) if kind < 2 else (None, None)
    prompt = None
    graphs: dict[str, Any]
    if kind == 0:
        given = length
        graphs = {
            "decoder": language_models.gpt(d.rng),
            "init_decoder": d.maybe(language_models.gpt(d.rng), 0.3),
        }
    else:
        is_audio, decodes = kind == 2, kind == 2 or d.chance()
        if is_audio:
            source = d.input(d.rng.uniform(-1, 1, [batch, length, WIDTH]).astype(np.float32))
            prompt = d.maybe(d.values([batch, d.integer(1, 3)], np.int32, 0, VOCABULARY - 1))
        given = 1 if prompt is None else prompt.shape[1]
        graphs = {
            "encoder": language_models.encoder(d.rng, is_audio=is_audio, decodes=decodes),
            "decoder": language_models.decoder(
                d.rng,
                is_audio=is_audio,
                takes_ids=not is_audio and d.chance(0.3),
                takes_states=decodes and d.chance(),
                takes_sequence=d.chance(0.2),
            ),
            "decoder_start_token_id": d.integer(0, 3),
        }
    is_timed = d.op == "WhisperBeamSearch" and d.chance(0.7)
    if is_timed:
        names = "translate", "transcribe", "start_of_lm", "no_timestamps"
        graphs |= {f"{name}_token_id": d.integer(0, 1) for name in names}
        graphs["beginning_timestamp_token_id"] = _FIRST_TIMESTAMP
    # onnxruntime leaves the scores of steps that it did not take unwritten.
    longest, keeps_history = given + d.integer(2, 7), d.chance(0.2)
    d.results(
        source,
        _number(d, longest),
        _number(d, longest - 1 if keeps_history else d.integer(0, longest - 2)),
        _number(d, beams),
        _number(d, d.integer(1, beams)),
        _number(d, d.pick(1.0, 0.0, 0.6, 2.0), np.float32),
        _number(d, d.pick(None, 1.0, 1.5), np.float32),
        *_masks(d, batch),
        mask,
        prompt,
        _number(d, d.pick(0, 1, 1) if is_timed else None),
        outputs=3 if keeps_history else d.pick(1, 2, 2),
        model_type=kind,
        eos_token_id=end,
        pad_token_id=pad,
        no_repeat_ngram_size=d.pick(None, 0, 2, 3),
        early_stopping=d.flag(),
        **graphs,
    )
