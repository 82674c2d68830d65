"""What an MLIR type says about a value. The bindings show torch's types only as text."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from tmpatch.graph.dtype import BY_MLIR_NAME, DType

_TENSOR = re.compile(r"vtensor(?:<(\*|\[[^\]]*\]),(complex<\w+>|[^>,]+)>)?")


@dataclass(frozen=True)
class Declared:
    """The type that the model declares for an output. It is false for an output that the node leaves out.

    `dtype` and `shape` are None where unknown, and are those of the elements for a sequence or an optional.
    """

    text: str = "!torch.vtensor"
    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_tensor(self) -> bool:
        return self.text.startswith("!torch.vtensor")

    @property
    def is_complete(self) -> bool:
        return self.is_tensor and self.dtype is not None and self.shape is not None

    def __bool__(self) -> bool:
        return self.text != "!torch.none"


@functools.lru_cache(maxsize=4096)
def parse_type(text: str) -> Declared:
    found = _TENSOR.search(text)
    if not found or not found[1]:
        return Declared(text)
    sizes = None if found[1] == "*" else filter(None, found[1][1:-1].split(","))
    shape = None if sizes is None else tuple(None if size.strip() == "?" else int(size) for size in sizes)
    return Declared(text, BY_MLIR_NAME.get(found[2].strip()), shape)
