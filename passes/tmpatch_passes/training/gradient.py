"""ONNX's Gradient. The importer has marked its variables, and has made `y` its last input."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, InvalidModel, RuleSet, Tensor, Unsupported, ops

rules = RuleSet("decompose-onnx-gradient", "Gradient, by reverse mode over the rules of the nodes before it")


@rules.rule("Variable", 1, domain="tmpatch")
def variable(x: Tensor) -> Tensor:
    return ops.variable(x)


@rules.rule("Gradient", 1, domain="ai.onnx.preview.training")
def gradient(
    *inputs: Tensor, xs: list[str], y: str, zs: list[str] | None, outputs: Sequence[Declared]
) -> list[Tensor | None]:
    """Where `y` has several elements, this is the gradient of their sum."""
    if len(inputs) != len(xs) + len(zs or ()) + 1:
        raise Unsupported(
            "stock's importer has dropped the names that it refers to; give tmpatch the .onnx file"
        )
    *fed, value = inputs
    wanted = [position for position, declared in enumerate(outputs) if declared]
    for name, x in (*((xs[i], fed[i]) for i in wanted), (y, value)):
        if not x.dtype.is_float or x.dtype.is_narrow:
            raise InvalidModel(f"'{name}' is {x}, and a gradient needs floats of at least 16 bits")
    constants = [x for position, x in enumerate(fed) if position not in wanted]
    found = dict(zip(wanted, ops.gradients(value, [fed[i] for i in wanted], constants)))
    return [found.get(position) for position in range(len(outputs))]
