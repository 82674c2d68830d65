"""The ops that run a language model, which they hold as graphs, until its text ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, Graph, InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib import decoders
from tmpatch_passes.lib.checks import required
from tmpatch_passes.lib.search import Search
from tmpatch_passes.lib.token_rules import Timestamps, TokenRules

rules = RuleSet(
    "decompose-microsoft-generation", "GreedySearch, BeamSearch and WhisperBeamSearch", "com.microsoft"
)

_GPT, _T5, _WHISPER = range(3)
_TIMESTAMP_RULES = 1


@rules.rule("GreedySearch", 1)
def greedy_search(
    ids: Tensor,
    max_length: Tensor,
    min_length: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    prefix_vocab_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    *,
    decoder: Graph,
    eos_token_id: int,
    pad_token_id: int,
    init_decoder: Graph | None = None,
    encoder: Graph | None = None,
    model_type: int = _GPT,
    decoder_start_token_id: int = -1,
    no_repeat_ngram_size: int = 0,
    vocab_size: int = -1,
) -> Tensor:
    if model_type != _GPT or encoder is not None:
        raise Unsupported("onnxruntime defines it for no model with an encoder; use BeamSearch with one beam")
    model = decoders.gpt(decoder, init_decoder, ids, attention_mask, 1, pad_token_id)
    allowed = TokenRules(
        eos_token_id, min_length, repetition_penalty, no_repeat_ngram_size, vocab_mask, prefix_vocab_mask
    )
    return Search(model, allowed, _count(max_length), pad_token_id, vocab_size).greedy()


@rules.rule("BeamSearch", 1)
def beam_search(
    source: Tensor,
    max_length: Tensor,
    min_length: Tensor | None = None,
    num_beams: Tensor | None = None,
    num_return_sequences: Tensor | None = None,
    length_penalty: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    prefix_vocab_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    decoder_input_ids: Tensor | None = None,
    logits_processor: Tensor | None = None,
    *,
    outputs: Sequence[Declared],
    decoder: Graph,
    eos_token_id: int,
    pad_token_id: int,
    init_decoder: Graph | None = None,
    encoder: Graph | None = None,
    model_type: int = _GPT,
    decoder_start_token_id: int = -1,
    no_repeat_ngram_size: int = 0,
    early_stopping: int = 0,
    vocab_size: int = -1,
    translate_token_id: int = -1,
    transcribe_token_id: int = -1,
    start_of_lm_token_id: int = -1,
    no_timestamps_token_id: int = -1,
    beginning_timestamp_token_id: int = -1,
) -> list[Tensor]:
    beams = _count(required(num_beams, "num_beams"))
    returned = _count(required(num_return_sequences, "num_return_sequences"))
    ops.require(returned <= beams, "num_return_sequences is larger than num_beams")
    allowed = TokenRules(
        eos_token_id, min_length, repetition_penalty, no_repeat_ngram_size, vocab_mask, prefix_vocab_mask
    )
    if model_type == _GPT:
        model = decoders.gpt(decoder, init_decoder, source, attention_mask, beams, pad_token_id)
    elif encoder is None or model_type not in (_T5, _WHISPER):
        raise InvalidModel(f"model_type must be 0, or 1 or 2 with an encoder, but is {model_type}")
    elif model_type == _T5:
        model = decoders.t5(
            encoder, decoder, source, attention_mask, beams, pad_token_id, decoder_start_token_id
        )
    else:
        model = decoders.whisper(encoder, decoder, source, decoder_input_ids, beams, decoder_start_token_id)
        if logits_processor is not None:
            is_on = ops.equal(logits_processor.reshape([]), _TIMESTAMP_RULES)
            if beginning_timestamp_token_id < 0:
                ops.require(is_on.to(ops.I64).item() < 1, "timestamps need beginning_timestamp_token_id")
            else:
                allowed.timestamps = Timestamps(
                    is_on,
                    beginning_timestamp_token_id,
                    eos_token_id,
                    never=[no_timestamps_token_id, start_of_lm_token_id],
                    only_before_times=[decoder_start_token_id, translate_token_id, transcribe_token_id],
                )
    penalty = ops.constant(1, ops.F32) if length_penalty is None else length_penalty.reshape([]).to(ops.F32)
    search = Search(model, allowed, _count(max_length), pad_token_id, vocab_size)
    keeps_history = len(outputs) > 2 and bool(outputs[2])
    sequences, scores, *history = search.in_beams(
        source.shape[0], beams, penalty, early_stopping, keeps_history
    )
    # The schema ties the type of the scores to that of the penalties, if there are any.
    real = next((x.dtype for x in (length_penalty, repetition_penalty) if x is not None), ops.F32)
    return [
        ops.narrow(sequences, 1, 0, returned),
        *(x.to(real) for x in (ops.narrow(scores, 1, 0, returned), *history)),
    ]


@rules.rule("WhisperBeamSearch", 1)
def whisper_beam_search(
    *inputs: Any,
    outputs: Sequence[Declared],
    model_type: int = _WHISPER,
    decoder_output_cross_qk: int = 0,
    no_speech_token_id: int = -1,
    **attributes: Any,
) -> list[Tensor]:
    """BeamSearch with three more inputs."""
    _, extra_ids, temperature = [*inputs[12:], None, None, None][:3]
    if decoder_output_cross_qk or any(outputs[3:]) or extra_ids is not None:
        raise Unsupported(
            "cross_qk, non_speech_probs and extra_decoding_ids are not implemented; export without them"
        )
    if temperature is not None:
        is_neutral = ops.equal(temperature, 1) | (temperature <= 0)
        ops.require(is_neutral.to(ops.I64).item() > 0, "a temperature other than 1 is not implemented")
    return beam_search(*inputs[:12], outputs=outputs, model_type=model_type, **attributes)


def _count(x: Tensor) -> Size:
    ops.require(x.item() > 0, "max_length, num_beams and num_return_sequences must be positive")
    return ops.maximum(x.item(), 1)
