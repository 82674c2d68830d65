"""Cutting the weights out of a serialised model, so that protobuf never copies them."""

from __future__ import annotations

from google.protobuf.message import DecodeError
from onnx import TensorProto

SPAN_KEY = "tmpatch.span"
"""An `external_data` key that stands for the cut `raw_data`. Its value is `start:end` in the model file."""

_SMALLEST_CUT = 4096
_DEEPEST_MESSAGE = 100  # Protobuf's own limit.
_RAW_DATA = 9
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
# For each message of onnx.proto, the field numbers that lead to tensors.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


def without_weights(data: memoryview) -> bytes:
    """The same model, with a `SPAN_KEY` entry in place of each large `raw_data`."""
    try:
        return _strip(data, 0, len(data), "model", 0)
    except IndexError:
        raise DecodeError("the data ends inside a field") from None


def _strip(data: memoryview, position: int, end: int, message: str, depth: int) -> bytes:
    if depth > _DEEPEST_MESSAGE:
        raise DecodeError("exceeded the maximum depth")
    routes = _ROUTES[message]
    pieces: list[bytes | memoryview] = []
    copied_to = position
    while position < end:
        field_start = position
        tag, position = _read_varint(data, position)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            size, start = _read_varint(data, position)
            position = start + size
            if size < _SMALLEST_CUT or position > end:
                continue
            if tag >> 3 in routes:
                body = _strip(data, start, position, routes[tag >> 3], depth + 1)
                pieces += data[copied_to:field_start], _varint(tag), _varint(len(body)), body
                copied_to = position
            elif message == "tensor" and tag >> 3 == _RAW_DATA:
                marker = TensorProto()
                marker.external_data.add(key=SPAN_KEY, value=f"{start}:{position}")
                pieces += data[copied_to:field_start], marker.SerializeToString()
                copied_to = position
        elif wire_type == _VARINT:
            _, position = _read_varint(data, position)
        elif wire_type in (_FIXED32, _FIXED64):
            position += 4 if wire_type == _FIXED32 else 8
        else:
            raise DecodeError("unknown wire type")
    if position > end:
        raise DecodeError("the data ends inside a field")
    return b"".join([*pieces, data[copied_to:end]])


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for index in range(1, 10):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("a number is too long")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
