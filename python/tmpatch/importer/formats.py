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
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_ONNX_TEXT = re.compile(rb"(?:\s|#[^\n]*\n)*(?:<|[\w\"]+\s*\([^)]*\)\s*=>)")
# In an ONNX file that begins with 08 xx 12, the producer's name lies where a flatbuffer has its identifier.
_FOREIGN_FORMATS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export the model to ONNX first",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX first",
    rb"(?!\x08.\x12).{4}ORTM": "in onnxruntime's .ort format; use the .onnx file that it was made from",
    rb"(?!\x08.\x12).{4}TFL3": "a TensorFlow Lite model; convert it to ONNX first",
    rb".{4}\0{4}\{\"": "a safetensors file, which holds only weights; export the model to ONNX first",
    rb"GGUF": "a GGUF file; export the model to ONNX first",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; convert it to ONNX first",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\s*<(?i:!doctype|html|\?xml)": "an HTML or XML page, not a model; download the raw file",
    rb"\s*\{\s*\"": "JSON; save the model as binary ONNX",
    rb"\s*ir_version\s*:": "protobuf text; save the model as binary ONNX",
}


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
    """The format of a file or of its content. Raises `InvalidModel` for an empty or foreign one."""
    if isinstance(source, str | os.PathLike):
        return sniff(read_file(source), os.fspath(source))
    head = bytes(source[:_HEAD_BYTES])
    if head.startswith(b"ML\xefR"):
        return "bytecode"
    head = as_utf8(head)
    if not head.strip() and len(source) <= _HEAD_BYTES:
        raise InvalidModel(f"{name} is empty")
    for signature, description in _FOREIGN_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise InvalidModel(f"{name} is {description}")
    if _CONTROL_BYTE.search(head, 0, 16):
        return "onnx"
    return "onnxtxt" if _ONNX_TEXT.match(head) else "mlir"


def as_utf8(text: bytes) -> bytes:
    """Drop a byte order mark, and recode the UTF-16 that Windows shells write."""
    if text.startswith(_UTF16_MARKS):
        return text.decode("utf-16", errors="replace").encode()
    return text.removeprefix(codecs.BOM_UTF8)
