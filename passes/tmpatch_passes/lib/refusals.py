"""The ops that no tensor program can stand for: domain, name, version, and what to do instead."""

_STRINGS = "MLIR tensors cannot hold strings; do that step outside the model"
_MAPS = "MLIR tensors cannot hold maps; turn them into tensors outside the model"
_ZIPPED = "MLIR tensors cannot hold maps, so it lowers only at the outputs of an .onnx file"
_INDEXED = "MLIR tensors cannot hold strings, so it lowers only in an .onnx file that processes no text"
REFUSALS = [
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
]
