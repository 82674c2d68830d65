"""The gradients of convolutions, pools and Resize."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, InvalidModel, Tensor, Unsupported, ops
from tmpatch_passes.lib.training import gradient_of, training_family

rules = training_family()


def _of_convolution(op: str, g: Tensor, x: Tensor, w: Tensor, attributes: dict[str, Any]) -> list[Tensor]:
    gradients = ops.backward(lambda x, w: ops.onnx(op, x, w, **attributes), [x, w], g)
    return [*gradients, g.sum([0, *range(2, g.rank)])]


@rules.rule("ConvGrad", 1)
def conv_grad(g: Tensor, x: Tensor, w: Tensor, **attributes: Any) -> list[Tensor]:
    return _of_convolution("Conv", g, x, w, attributes)


@rules.rule("ConvTransposeGrad", 1)
def conv_transpose_grad(g: Tensor, x: Tensor, w: Tensor, **attributes: Any) -> list[Tensor]:
    return _of_convolution("ConvTranspose", g, x, w, attributes)


@rules.rule("ResizeGrad", 1)
def resize_grad(
    g: Tensor, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, **attributes: Any
) -> Tensor:
    if scales is not None and scales.size != 0:
        return gradient_of("Resize", g, x, roi, scales, **attributes)
    sizes = [g.shape[g.axis(axis)] for axis in attributes.get("axes", range(g.rank))]
    return gradient_of("Resize", g, x, roi, None, ops.constant(sizes), **attributes)


def _pooled_from(g: Tensor, declared: Declared) -> Tensor:
    """A stand-in for the pool's input, where the importer has not found that. onnxruntime goes by this too."""
    if declared.shape is None or None in declared.shape[2:]:
        raise Unsupported("its forward pool is not in the graph, and the shape of its result is not declared")
    if declared.rank != g.rank:
        raise InvalidModel(f"its result is declared with the rank {declared.rank}, but its operand is {g}")
    return ops.full([*g.shape[:2], *declared.shape[2:]], 0, g.dtype)  # type: ignore[list-item]


@rules.rule("AveragePoolGrad", 9, domain="")
def average_pool_grad(
    g: Tensor, x: Tensor | None = None, *, outputs: Sequence[Declared], **attributes: Any
) -> Tensor:
    return gradient_of("AveragePool", g, _pooled_from(g, outputs[0]) if x is None else x, **attributes)


@rules.rule("MaxPoolGrad", 9, domain="")
def max_pool_grad(
    g: Tensor, indices: Tensor, x: Tensor | None = None, *, outputs: Sequence[Declared], **attributes: Any
) -> Tensor:
    """With the pool's input at hand, its indices need not be computed, nor anything scattered."""
    if x is not None:
        return gradient_of("MaxPool", g, x, **attributes)
    if attributes.get("storage_order"):
        raise Unsupported("its forward pool is not in the graph, and its indices are in column-major order")
    x = _pooled_from(g, outputs[0])
    return gradient_of("Gather", g, x.reshape([x.size]), indices).reshape(x.shape)
