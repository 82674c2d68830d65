"""Language models of one layer, as the graphs that onnxruntime's search ops take. It goes by their names."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

VOCABULARY, WIDTH, LONGEST = 9, 4, 12

_LOGITS = f"float[b,s,{VOCABULARY}] logits"
_CROSS = [f"float[b,2,e,2] present_{part}_cross_0" for part in ("key", "value")]
_ATTEND = "com.microsoft.MultiHeadAttention"


def _graph(rng: np.random.Generator, inputs: list[str], outputs: list[str], body: str) -> onnx.GraphProto:
    graph = onnx.parser.parse_graph(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}")
    shapes = {
        "words": [VOCABULARY, WIDTH],
        "places": [LONGEST, WIDTH],
        "qkv": [WIDTH, 3 * WIDTH],
        "qkv_bias": [3 * WIDTH],
        "head": [WIDTH, VOCABULARY],
    }
    read = {name for node in graph.node for name in node.input}
    graph.initializer.extend(
        numpy_helper.from_array(rng.uniform(-1, 1, shape).astype(np.float32), name)
        for name, shape in shapes.items()
        if name in read
    )
    return graph


def gpt(rng: np.random.Generator) -> onnx.GraphProto:
    return _graph(
        rng,
        [
            "int32[b,s] input_ids",
            "int32[b,s] position_ids",
            "int32[b,t] attention_mask",
            "float[2,b,2,p,2] past_0",
        ],
        [_LOGITS, "float[2,b,2,t,2] present_0"],
        """word = Gather(words, input_ids)
        place = Gather(places, position_ids)
        h = Add(word, place)
        a, present_0 = com.microsoft.Attention<num_heads=2, unidirectional=1>(h, qkv, qkv_bias, attention_mask, past_0)
        mixed = Add(h, a)
        logits = MatMul(mixed, head)""",
    )


def _decoding(tokens: str, past: str, cross: str, mask: str) -> str:
    return f"""h = Gather(words, {tokens})
        a, present_key_self_0, present_value_self_0 = {_ATTEND}<num_heads=2, unidirectional=1>(h, h, h{past})
        c = {_ATTEND}<num_heads=2>(a, {cross}_key_cross_0, {cross}_value_cross_0{mask})
        mixed = Sum(h, a, c)
        logits = MatMul(mixed, head)"""


def _own(prefix: str, length: str) -> list[str]:
    return [f"float[b,2,{length},2] {prefix}_{part}_self_0" for part in ("key", "value")]


def encoder(rng: np.random.Generator, *, is_audio: bool, decodes: bool) -> onnx.GraphProto:
    """It gives the cross caches, and if it `decodes`, the first logits too."""
    if is_audio:
        inputs = [f"float[b,e,{WIDTH}] encoder_input_ids"]
        body = "encoder_hidden_states = Tanh(encoder_input_ids)"
    else:
        inputs = ["int32[b,e] encoder_input_ids", "int32[b,e] encoder_attention_mask"]
        body = "encoder_hidden_states = Gather(words, encoder_input_ids)"
    body += """
        by_head = Constant<value_ints=[0, 0, 2, 2]>()
        split = Reshape(encoder_hidden_states, by_head)
        present_key_cross_0 = Transpose<perm=[0, 2, 1, 3]>(split)
        present_value_cross_0 = Neg(present_key_cross_0)
    """
    if not decodes:
        return _graph(rng, inputs, _CROSS, body)
    return _graph(
        rng,
        [*inputs, "int32[b,s] decoder_input_ids"],
        [_LOGITS, f"float[b,e,{WIDTH}] encoder_hidden_states", *_own("present", "s"), *_CROSS],
        body
        + _decoding("decoder_input_ids", "", "present", "" if is_audio else ", , encoder_attention_mask"),
    )


def decoder(
    rng: np.random.Generator, *, is_audio: bool, takes_ids: bool, takes_states: bool, takes_sequence: bool
) -> onnx.GraphProto:
    inputs = [
        f"int32[b,{'s' if takes_sequence else 1}] input_ids",
        *["int32[b,e] encoder_input_ids"] * takes_ids,
        *["int32[b,e] encoder_attention_mask"] * (not is_audio),
        *[f"float[b,e,{WIDTH}] encoder_hidden_states"] * takes_states,
        *_own("past", "p"),
        *(cache.replace("present", "past") for cache in _CROSS),
    ]
    past, mask = (
        ", , , , past_key_self_0, past_value_self_0",
        "" if is_audio else ", , encoder_attention_mask",
    )
    return _graph(rng, inputs, [_LOGITS, *_own("present", "t")], _decoding("input_ids", past, "past", mask))
