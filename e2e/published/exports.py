"""Our own ONNX exports of published weights. Only this module needs PyTorch."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

Axes = Mapping[int, str]
"""The names of an input's dynamic dims."""

_TOKENS = {0: "batch", 1: "tokens"}
_TARGETS = {0: "batch", 1: "targets"}


class _Call(torch.nn.Module):
    """The exporters want a module that takes and returns plain tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._call(self.model, *inputs)


def export(
    model: torch.nn.Module,
    call: Callable[..., Any],
    inputs: Mapping[str, tuple[torch.Tensor, Axes]],
    path: Path,
    *,
    dynamo: bool,
    opset: int,
) -> None:
    """Write `call(model, *inputs)`, by the torch.export-based exporter or by the TorchScript one."""
    dynamic: dict[str, Any]
    if dynamo:
        dynamic = {"dynamic_shapes": (tuple(dict(axes) for _, axes in inputs.values()),), "verbose": False}
    else:
        dynamic = {"dynamic_axes": {name: dict(axes) for name, (_, axes) in inputs.items()}}
    with torch.no_grad():
        torch.onnx.export(
            _Call(model, call).eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            opset_version=opset,
            dynamo=dynamo,
            external_data=False,
            **dynamic,
        )


def ids(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.int64)


def whisper_encoder(path: Path) -> None:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
    export(model, lambda m, x: m(x).last_hidden_state, inputs, path, dynamo=True, opset=18)


def whisper_decoder(path: Path) -> None:
    def call(model: Any, tokens: torch.Tensor, audio: torch.Tensor) -> Any:
        mask = torch.ones_like(tokens)  # without one it calls torch.diff, which this exporter lacks
        return model(
            decoder_input_ids=tokens, decoder_attention_mask=mask, encoder_outputs=(audio,), use_cache=False
        ).logits

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {
        "input_ids": (ids(2, 5), _TOKENS),
        "encoder_hidden_states": (torch.zeros(2, 7, 384), {0: "batch", 1: "frames"}),
    }
    export(model, call, inputs, path, dynamo=False, opset=17)


def t5(path: Path) -> None:
    def call(model: Any, tokens: torch.Tensor, mask: torch.Tensor, targets: torch.Tensor) -> Any:
        return model(tokens, mask, decoder_input_ids=targets, use_cache=False).logits

    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    inputs = {
        "input_ids": (ids(2, 5), _TOKENS),
        "attention_mask": (ids(2, 5), _TOKENS),
        "decoder_input_ids": (ids(2, 3), _TARGETS),
    }
    export(model, call, inputs, path, dynamo=True, opset=18)


def vit(path: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}
    export(model, lambda m, x: m(x).logits, inputs, path, dynamo=True, opset=23)


def detr(path: Path) -> None:
    def call(model: Any, pixels: torch.Tensor) -> Any:
        found = model(pixels)
        return found.logits, found.pred_boxes

    name = "facebook/detr-resnet-50"
    config = transformers.DetrConfig.from_pretrained(name)
    config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
    model = transformers.DetrForObjectDetection.from_pretrained(name, config=config)
    _load_resnet(model.model.backbone.model, hf_hub_download(name, "model.safetensors"))
    inputs = {"pixel_values": (torch.zeros(2, 3, 96, 128), {0: "batch", 2: "height", 3: "width"})}
    export(model, call, inputs, path, dynamo=False, opset=17)


def _load_resnet(backbone: torch.nn.Module, file: str) -> None:
    """DETR's weights are named for timm's ResNet. transformers' own is the same, and needs no torchvision."""

    def published(name: str) -> str:
        name = name.replace("embedder.embedder.convolution", "conv1")
        name = name.replace("embedder.embedder.normalization", "bn1")
        name = name.replace("shortcut.convolution", "downsample.0")
        name = name.replace("shortcut.normalization", "downsample.1")
        name = re.sub(r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}", name)
        name = re.sub(r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}", name)
        name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}", name)
        return f"model.backbone.conv_encoder.model.{name}"

    weights = load_file(file)
    backbone.load_state_dict({name: weights[published(name)] for name in backbone.state_dict()})


def with_cache(model: Any, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> Sequence[Any]:
    """One step of a language model: its logits, and then each layer's keys and values."""
    cache = transformers.DynamicCache(config=model.config)
    for layer, keys, values in zip(cache.layers, past[::2], past[1::2]):
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    logits = model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def cache_inputs(layers: int, heads: int, width: int) -> dict[str, tuple[torch.Tensor, Axes]]:
    """Named as in the exports on Hugging Face."""
    inputs: dict[str, tuple[torch.Tensor, Axes]] = {
        "input_ids": (ids(2, 5), _TOKENS),
        "attention_mask": (ids(2, 12), {0: "batch", 1: "past + tokens"}),
    }
    for layer in range(layers):
        for part in ("key", "value"):
            example = torch.zeros(2, heads, 7, width)
            inputs[f"past_key_values.{layer}.{part}"] = example, {0: "batch", 2: "past"}
    return inputs


def smollm2(path: Path) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    inputs = cache_inputs(config.num_hidden_layers, config.num_key_value_heads, config.head_dim)
    export(model, with_cache, inputs, path, dynamo=False, opset=17)
