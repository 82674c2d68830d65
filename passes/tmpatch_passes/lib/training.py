"""What the ops of onnxruntime-training share."""

from __future__ import annotations

from typing import Any

from tmpatch import RuleSet, Tensor, ops


def training_family() -> RuleSet:
    return RuleSet(
        "decompose-microsoft-training", "The ops of onnxruntime-training's graphs", "com.microsoft"
    )


def gradient_of(op: str, g: Tensor, x: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
    """That of the first input of an ONNX op, by the op's own rule."""
    return ops.backward(lambda x: ops.onnx(op, x, *others, **attributes), [x], g)[0]
