"""Which models there are, where each comes from, and the inputs that it is run on."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tmpatch.testing.inputs import seeded_inputs

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[Path], None]
    """Writes the ONNX file to this path."""
    sizes: Sequence[Mapping[str, int]]
    """The dynamic dims of each run."""
    adjust: Callable[[Feeds], None] = lambda feeds: None
    """Replaces those seeded inputs that would make no sense."""
    cuts: Callable[[onnx.ModelProto], list[str]] = lambda model: []
    """Names the values that are compared, and that onnxruntime then gets from the compiled model."""

    def file(self, cache: Path) -> Path:
        path = cache / f"{self.name}.onnx"
        if not path.exists():
            unfinished = path.with_suffix(".part")
            self.make(unfinished)
            unfinished.rename(path)
        return path

    def feeds(self, model: onnx.ModelProto, sizes: Mapping[str, int]) -> Feeds:
        feeds = seeded_inputs(model, dims=sizes)
        self.adjust(feeds)
        return feeds


def _download(repository: str, file: str) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return make


def _export(function: str) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        from e2e.published import exports

        getattr(exports, function)(path)

    return make


def _in_four_bits(name: str) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load(MODELS[name].file(path.parent)), bits=4, block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, path, format="protobuf")

    return make


def _padded(feeds: Feeds) -> None:
    """In a batch, the last text is one token shorter than the others."""
    if len(feeds["attention_mask"]) > 1:
        feeds["attention_mask"][-1, -1] = 0


def _without_noise(feeds: Feeds) -> None:
    batch, phonemes = feeds["input"].shape
    feeds["input_lengths"] = phonemes - np.arange(batch)
    feeds["scales"] = np.array([0, 1, 0], np.float32)  # noise, length, noise of the durations


def _plain_voice(feeds: Feeds) -> None:
    feeds["style"] *= 0.1  # the size of a real voice's values
    feeds["speed"] = np.ones(1, np.float32)


def _before_quantizers(model: onnx.ModelProto) -> list[str]:
    """A last-bit difference can move a value by a whole step, which then moves many in the next layer."""
    return [node.input[0] for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]


def _after_the_flow(model: onnx.ModelProto) -> list[str]:
    """Piper's flow magnifies a last-bit difference some 200 times, and quiet samples show that."""
    return [node.input[0] for node in model.graph.node if node.name == "/dec/conv_pre/Conv"]


def _before_amplifiers(model: onnx.ModelProto) -> list[str]:
    """Kokoro takes the sine of a running sum, the phase of bins that hold only rounding error, and an exponential."""
    nodes = "m_source/l_sin_gen/Transpose_3", "STFT", "conv_post/Conv"
    return [f"/decoder/decoder/generator/{node}_output_0" for node in nodes]


_MINILM = "Xenova/all-MiniLM-L6-v2"
_SENTENCES = [{"batch_size": b, "sequence_length": n} for b, n in ((1, 1), (1, 16), (3, 7))]
_STEPS = [{"batch": b, "past": p, "tokens": n} for b, p, n in ((1, 0, 5), (1, 5, 1), (2, 3, 4))]
_BATCHES = [{"batch": 1}, {"batch": 2}]

MODELS = {
    model.name: model
    for model in (
        Model("minilm", _download(_MINILM, "onnx/model.onnx"), _SENTENCES, _padded),
        Model(
            "minilm-int8",
            _download(_MINILM, "onnx/model_quantized.onnx"),
            _SENTENCES,
            _padded,
            _before_quantizers,
        ),
        Model(
            "piper",
            _download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
            [{"batch_size": 1, "phonemes": 3}, {"batch_size": 2, "phonemes": 11}],
            _without_noise,
            _after_the_flow,
        ),
        Model(
            "kokoro",
            _download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
            [{"sequence_length": 3}, {"sequence_length": 6}],
            _plain_voice,
            _before_amplifiers,
        ),
        Model("whisper-encoder", _export("whisper_encoder"), _BATCHES),
        Model(
            "whisper-decoder",
            _export("whisper_decoder"),
            [{"batch": 1, "tokens": 1, "frames": 1500}, {"batch": 2, "tokens": 5, "frames": 30}],
        ),
        Model(
            "t5",
            _export("t5"),
            [{"batch": 1, "tokens": 12, "targets": 1}, {"batch": 2, "tokens": 7, "targets": 4}],
            _padded,
        ),
        Model("vit", _export("vit"), _BATCHES),
        Model(
            "detr",
            _export("detr"),
            [{"batch": 1, "height": 97, "width": 130}, {"batch": 2, "height": 64, "width": 32}],
        ),
        Model("smollm2", _export("smollm2"), _STEPS, _padded),
        Model("smollm2-int4", _in_four_bits("smollm2"), _STEPS, _padded),
    )
}
