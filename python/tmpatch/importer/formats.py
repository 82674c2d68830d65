"""Reading an input file, and telling from its content what it is."""

from __future__ import annotations

import codecs
import mmap
import os
import re
from typing import Literal

from tmpatch.errors import InvalidModel

Format = Literal["onnx", "onnxtxt", "mlir", "bytecode"]

# A smaller file is read: that holds no descriptor, and is safe from later changes to the file.
_MAP_FROM_BYTES = 16 << 20
_HEAD_BYTES = 1 << 16
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_ONNX_TEXT = re.compile(rb"(?:\s|#[^\n]*\n)*(?:<|[\w\"]+\s*\([^)]*\)\s*=>)")


def read_file(path: str | os.PathLike[str]) -> memoryview:
    """The file's content, mapped if it is large. Any slice of the view keeps the mapping alive."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size >= _MAP_FROM_BYTES:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return memoryview(file.read())
    except (OSError, ValueError) as error:
        raise InvalidModel(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None


def sniff(source: str | os.PathLike[str] | bytes | memoryview, name: str = "the input") -> Format:
    """The format of a file or of its content. Raises `InvalidModel` for an empty one."""
    if isinstance(source, str | os.PathLike):
        return sniff(read_file(source), os.fspath(source))
    head = bytes(source[:_HEAD_BYTES])
    if head.startswith(b"ML\xefR"):
        return "bytecode"
    head = without_bom(head)
    if not head.strip() and len(source) <= _HEAD_BYTES:
        raise InvalidModel(f"{name} is empty")
    if _CONTROL_BYTE.search(head, 0, 16):
        return "onnx"
    return "onnxtxt" if _ONNX_TEXT.match(head) else "mlir"


def without_bom(text: bytes) -> bytes:
    return text.removeprefix(codecs.BOM_UTF8)
