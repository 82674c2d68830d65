"""The ops that no tensor program can stand for, and what to do about each."""

from __future__ import annotations

from typing import Any, NoReturn

from tmpatch import RuleSet, Unsupported

# No target judges these: their reasons hold for every back end.
rules = RuleSet("refuse-onnx-non-tensor-ops", "Say why ops on strings, maps and encoded images cannot lower")

_STRINGS = "MLIR tensors cannot hold strings; do that step outside the model"
_MAPS = "MLIR tensors cannot hold maps; turn them into tensors outside the model"
_ZIPPED = "MLIR tensors cannot hold maps, so it lowers only at the outputs of an .onnx file"
_INDEXED = "MLIR tensors cannot hold strings, so it lowers only in an .onnx file that processes no text"
_REFUSALS = [
    ("", "RegexFullMatch", 20, _STRINGS),
    ("", "StringConcat", 20, _STRINGS),
    ("", "StringNormalizer", 10, _STRINGS),
    ("", "StringSplit", 20, _STRINGS),
    ("", "ImageDecoder", 20, "image decoding is no tensor computation; decode outside the model"),
    ("ai.onnx.ml", "CategoryMapper", 1, _INDEXED),
    ("ai.onnx.ml", "LabelEncoder", 1, _INDEXED),
    ("ai.onnx.ml", "CastMap", 1, _MAPS),
    ("ai.onnx.ml", "DictVectorizer", 1, _MAPS),
    ("ai.onnx.ml", "ZipMap", 1, _ZIPPED),
    (
        "ai.onnx.preview.training",
        "Gradient",
        1,
        "it asks for differentiation; export the backward graph instead",
    ),
]


def _refuse(domain: str, op: str, version: int, why: str) -> None:
    def refuse(*_inputs: Any, **_attributes: Any) -> NoReturn:
        raise Unsupported(why)

    rules.rule(op, version, domain=domain, name="refusal", reason=why)(refuse)


for _entry in _REFUSALS:
    _refuse(*_entry)
