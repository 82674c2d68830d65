"""The language models that onnxruntime's search ops hold as graphs, behind one way to ask for the next logits.

There is a row for each beam of each batch entry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tmpatch import Graph, InvalidModel, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.checks import check_rank

Step = Callable[[Tensor, Size, Sequence[Tensor]], Sequence[Tensor]]
"""From the sequences, how long they are so far and the caches to the logits and the next caches."""


@dataclass
class Decoder:
    prompt: Tensor
    """The tokens that each row starts with."""
    logits: Tensor
    caches: Sequence[Tensor]
    """These two are from the prompt."""
    step: Step
    row_axis: int
    """Of a cache."""


def for_each_beam(x: Tensor, beams: Size) -> Tensor:
    return x if beams == 1 else ops.take(x, ops.arange(x.shape[0] * beams) / beams)


def gpt(
    graph: Graph, first: Graph | None, ids: Tensor, mask: Tensor | None, beams: Size, pad: int
) -> Decoder:
    """Its inputs are the tokens, their positions, the mask, and each layer's keys and values stacked."""
    check_rank(ids, "input_ids", 2)
    first = first or graph
    _check_growing_cache(graph)
    ids = for_each_beam(ids, beams)
    rows, given = ids.shape
    is_token = (~ops.equal(ids, pad)).to(ops.I32)
    mask = is_token if mask is None else ops.with_shape(for_each_beam(mask, beams), ids.shape)
    counts = is_token.sum(1, keepdims=True).to(ops.I32)

    def step(sequences: Tensor, length: Size, caches: Sequence[Tensor]) -> list[Tensor]:
        positions = (counts + (length - 1 - given)).to(ops.I32)
        whole_mask = ops.with_shape(
            ops.concat([mask, ops.full([rows, length - given], 1, ops.I32)], 1), [rows, length]
        )
        caches = [ops.with_shape(x, [2, rows, x.shape[2], length - 1, x.shape[4]]) for x in caches]
        return graph(ops.narrow(sequences, 1, length - 1, 1), positions, whole_mask, *caches)

    empty = []
    for past in first.inputs[3:]:
        shape = past.shape or ()
        if past.dtype is None or len(shape) != 5 or shape[2] is None or shape[4] is None:
            raise InvalidModel(
                "its decoder must declare each past as [2, batch, heads, length, width], with static heads and width"
            )
        empty.append(ops.full([2, rows, shape[2], 0, shape[4]], 0, past.dtype))
    logits, *caches = first(ids, ((ops.cumsum(is_token, 1) - 1) * is_token).to(ops.I32), mask, *empty)
    return Decoder(ids, logits, caches, step, row_axis=1)


def t5(
    encoder: Graph, graph: Graph, ids: Tensor, mask: Tensor | None, beams: Size, pad: int, start_token: int
) -> Decoder:
    """The encoder either gives the cross caches alone, or also takes the start token and decodes it."""
    check_rank(ids, "input_ids", 2)
    if mask is None:  # Only padding on the left is masked.
        mask = (ops.cumsum((~ops.equal(ids, pad)).to(ops.I32), 1) > 0).to(ops.I32)
    mask, prompt = ops.with_shape(mask, ids.shape), _start(ids.shape[0], start_token)
    encoded = encoder(*[ids, mask, prompt][: len(encoder.inputs)])
    takes_ids = len(graph.inputs) > 2 and graph.inputs[2].dtype is ops.I32
    return _after_encoder(graph, prompt, [ids, mask] if takes_ids else [mask], encoded, beams)


def whisper(
    encoder: Graph, graph: Graph, features: Tensor, prompt: Tensor | None, beams: Size, start_token: int
) -> Decoder:
    check_rank(features, "input_features", 3)
    if prompt is None:
        prompt = _start(features.shape[0], start_token)
    check_rank(prompt, "decoder_input_ids", 2)
    prompt = ops.with_shape(prompt, [features.shape[0], prompt.shape[1]])
    return _after_encoder(graph, prompt, [], encoder(features, prompt), beams)


def _start(batch: Size, token: int) -> Tensor:
    if token < 0:
        raise InvalidModel("decoder_start_token_id is required")
    return ops.full([batch, 1], token, ops.I32)


def _after_encoder(
    graph: Graph, prompt: Tensor, context: list[Tensor], encoded: Sequence[Tensor], beams: Size
) -> Decoder:
    """The decoder takes tokens, the `context`, perhaps the encoder's states, its own caches and the cross caches."""
    _check_growing_cache(graph)
    count = len(graph.outputs) - 1
    if count < 2 or len(encoded) not in (count, 2 + 2 * count):
        raise InvalidModel(
            f"its encoder has {len(encoded)} outputs, which do not suit a decoder with {count + 1}"
        )
    encoded = [ops.with_shape(x, [prompt.shape[0], *x.shape[1:]]) for x in encoded]
    prompt, *encoded = (for_each_beam(x, beams) for x in (prompt, *encoded))
    context, cross = [for_each_beam(x, beams) for x in context], encoded[-count:]
    if len(graph.inputs) > 1 + len(context) + 2 * count:
        context.append(encoded[1])
    takes_last_token = (graph.inputs[0].shape or ())[1:] == (1,)

    def step(sequences: Tensor, length: Size, caches: Sequence[Tensor]) -> list[Tensor]:
        tokens = (
            ops.narrow(sequences, 1, length - 1, 1)
            if takes_last_token
            else ops.narrow(sequences, 1, 0, length)
        )
        # All layers have seen equally many tokens.
        caches = [ops.with_shape(x, [*x.shape[:2], caches[0].shape[2], x.shape[3]]) for x in caches]
        return graph(tokens, *context, *caches, *cross)

    if len(encoded) > count:
        return Decoder(prompt, encoded[0], encoded[2:-count], step, row_axis=0)
    check_rank(cross[0], "a cross cache", 4)
    rows, heads, _, width = cross[0].shape
    logits, *caches = step(
        prompt, prompt.shape[1], [ops.full([rows, heads, 0, width], 0, cross[0].dtype)] * count
    )
    return Decoder(prompt, logits, caches, step, row_axis=0)


def _check_growing_cache(graph: Graph) -> None:
    if len(graph.inputs) > 3 and graph.inputs[-1].dtype is ops.I32:
        raise Unsupported(
            "its decoder shares one buffer between past and present, as made for a GPU; "
            "convert the model without past_present_share_buffer"
        )
