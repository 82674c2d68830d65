"""What stock gets wrong of the ops in `microsoft/generation.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

_GPT = """decoder = g (int32[b,s] input_ids, int32[b,s] position_ids, int32[b,t] attention_mask,
    float[2,b,1,p,1] past_0) => (float[b,s,3] logits, float[2,b,1,t,1] present_0)
    <float[3,3] table = {0, 2, 1, 0, 1, 2, 0, 2, 1}, int64[10] pads = {0, 0, 0, 0, 0, 0, 0, 0, 1, 0}>
    { logits = Gather(table, input_ids)  present_0 = Pad(past_0, pads) }"""
_WHISPER = """model_type=2, decoder_start_token_id=1,
    encoder = e (float[b,1,1] encoder_input_ids, int32[b,1] decoder_input_ids)
    => (float[b,1,3] logits, float[b,1,1] encoder_hidden_states, float[b,1,1,1] key, float[b,1,1,1] value,
        float[b,1,1,1] cross_key, float[b,1,1,1] cross_value)
    <float[3,3] table = {0, 2, 1, 0, 1, 2, 0, 2, 1}, int64[1] axis = {1}> {
        logits = Gather(table, decoder_input_ids)  encoder_hidden_states = Neg(encoder_input_ids)
        key = Unsqueeze(encoder_input_ids, axis)  value = Neg(key)  cross_key = Abs(key)  cross_value = Exp(key) },
    decoder = d (int32[b,1] input_ids, float[b,1,1,1] k, float[b,1,1,1] v, float[b,1,1,1] ck, float[b,1,1,1] cv)
    => (float[b,1,3] logits, float[b,1,1,1] key, float[b,1,1,1] value)
    <float[3,3] table = {0, 2, 1, 0, 1, 2, 0, 2, 1}>
    { logits = Gather(table, input_ids)  key = Neg(k)  value = Neg(v) }"""

for _op, _source, _model, _counts, _result in (
    ("GreedySearch", "int32[1,1] x = {1}", _GPT, "", "1,3"),
    ("BeamSearch", "int32[1,1] x = {1}", _GPT, ", , one, one", "1,1,3"),
    ("WhisperBeamSearch", "float[1,1,1] x", _WHISPER, ", , one, one", "1,1,3"),
):
    linalg.fault(
        _op,
        NO_CONVERTER,
        witness=f"""({_source}) => (int32[{_result}] y)
            <int32[1] length = {{3}}, int32[1] one = {{1}}, int32[{_result}] expected_y = {{1, 2, 1}}>
            {{ y = com.microsoft.{_op}<eos_token_id=0, pad_token_id=0, {_model}>(x, length{_counts}) }}""",
        domain=MICROSOFT,
    )
