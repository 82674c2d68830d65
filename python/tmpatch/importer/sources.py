"""What a model, and the pins on its inputs, may be given as."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import onnx

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"
Dims: TypeAlias = Mapping[str, int]
Constants: TypeAlias = Mapping[str, Any]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
