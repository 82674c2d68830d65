"""Files of the wrong kind, in odd encodings, truncated or mutated."""

import codecs
import io
import pickle
import random

import onnx
import pytest

from tmpatch.errors import InvalidModel, TmpatchError
from tmpatch.importer import import_graph, load_model, parse_mlir, sniff

TEXT = b"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
g (float[n,2] x, bool c) => (float[n,2] y) <float[2] w = {1, 2}, int64[1] axes = {0}> {
    a = local.Leak<slope = 0.5>(x)
    k = Constant<value_floats = [1.0, 2.0]>()
    y = If(c) <then_branch = t () => (float[n,2] p) { s = ReduceSum(a, axes) p = Mul(s, w) },
               else_branch = e () => (float[n,2] q) { q = Clip(a, , k) }>
}
<domain: "local", opset_import: ["" : 18]> Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
"""


def encoded(kind):
    if kind == "onnxtxt":
        return TEXT
    if kind == "onnx":
        return onnx.parser.parse_model(TEXT.decode()).SerializeToString()
    module = import_graph(TEXT)
    if kind == "mlir":
        return str(module).encode()
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def damaged(data, seed):
    rng = random.Random(seed)
    if seed % 4 == 0:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(seed % 4):
        changed[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(changed)


@pytest.mark.parametrize("kind", ["onnx", "onnxtxt", "mlir", "bytecode"])
def test_format_goes_by_content(tmp_path, kind):
    path = tmp_path / "mon modèle.TXT"
    path.write_bytes(encoded(kind))
    assert sniff(path) == kind


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch checkpoint"),
        (pickle.dumps({}, protocol=2), "PyTorch checkpoint"),
        (b"\x14\0\0\0ORTM\0\0", r"\.ort format"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"Entry not found", "not an ONNX model"),
        (onnx.ModelProto(ir_version=9).SerializeToString(), "holds no graph"),
        (b"\x08\x09\x3a\x7f\x0a", "truncated"),
    ],
)
def test_wrong_kind_of_file(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InvalidModel, match=f"m.onnx.*{message}"):
        import_graph(tmp_path / "m.onnx")


def test_mlir_from_windows():
    text = encoded("mlir").decode()
    crlf = text.replace("\n", "\r\n")
    for content in (codecs.BOM_UTF8 + crlf.encode(), crlf.encode("utf-16")):
        assert str(parse_mlir(content)) == text


def test_mlir_that_overflows_the_parsers_stack():
    with pytest.raises(InvalidModel, match="nested too deeply"):
        parse_mlir(b"module attributes {a.b = " + b"[" * 500_000)


@pytest.mark.parametrize(("kind", "count"), [("onnx", 400), ("onnxtxt", 30), ("mlir", 30), ("bytecode", 30)])
def test_damage_gives_valid_ir_or_our_error(kind, count):
    original = encoded(kind)
    refused = 0
    for seed in range(count):
        data = damaged(original, seed)
        try:
            if kind.startswith("onnx"):
                load_model(data)
            module = import_graph(data) if kind.startswith("onnx") else parse_mlir(data)
        except TmpatchError:
            refused += 1
        else:
            assert module.operation.verify()
    assert refused > count / 4
