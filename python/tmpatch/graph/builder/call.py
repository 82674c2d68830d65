"""A tensor op, as passes and spellings see it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.trace import PLACEHOLDER, Origin


@dataclass(eq=False, slots=True)
class Call:
    """`name` is such as `aten.mm`, or `onnx.Conv` for a node that is left to stock.

    `arguments` are as `ops.aten` takes them: tensors, sizes, numbers, None, and lists of those.
    """

    name: str
    arguments: Sequence[Any]
    results: Sequence[Tensor]
    origin: Origin
    build_node: Callable[[Sequence[Any], bool], list[Tensor]] | None = None
    """For a node: builds it on other inputs, and by its rule if told to."""

    @property
    def result(self) -> Tensor:
        return self.results[0]

    @property
    def is_placeholder(self) -> bool:
        """Whether only the target that made it can build it."""
        return self.result.value.op is not None and self.result.value.op.name.startswith(PLACEHOLDER)

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors among the arguments."""
        return list(tensors_in(self.arguments))

    def mapped(self, change: Callable[[Tensor], Any]) -> list[Any]:
        """The arguments, with each tensor changed."""
        return map_tensors(change, self.arguments)


def producer(x: Tensor) -> Call | None:
    """The op that gives `x`. None for an input, a literal, and what comes out of a branch or a loop."""
    op = None if x.is_literal else x.value.op
    return op.call if op else None


def map_tensors(change: Callable[[Tensor], Any], arguments: Sequence[Any]) -> list[Any]:
    return [
        change(x) if isinstance(x, Tensor) else map_tensors(change, x) if isinstance(x, list | tuple) else x
        for x in arguments
    ]


def tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for x in arguments:
        if isinstance(x, Tensor):
            yield x
        elif isinstance(x, list | tuple):
            yield from tensors_in(x)
