"""Files of the wrong kind, in odd encodings, truncated or mutated."""

import codecs
import io
import pickle
import random

import onnx
import pytest

import tmpatch
from tmpatch.errors import InvalidModel, TmpatchError
from tmpatch.importer import import_graph, load_model, parse_mlir, sniff
from tmpatch.processes.isolate import isolated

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
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "not an ONNX model"),
        (b"PK\x03\x04\0\0archive/data.pkl", "not an ONNX model"),
        (pickle.dumps({}, protocol=2), "not an ONNX model"),
        (b"\x14\0\0\0ORTM\0\0", "not an ONNX model"),
        (b"<!DOCTYPE html><html>", "not valid ONNX text"),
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
    assert str(parse_mlir(codecs.BOM_UTF8 + crlf.encode())) == text


def test_onnx_text_that_overflows_the_parsers_stack():
    with pytest.raises(InvalidModel, match=r"nested too deeply|not valid ONNX text"):
        import_graph(b"<ir_version: 10> g (" + b"seq(" * 500_000)


def test_mlir_that_overflows_the_parsers_stack(tmp_path):
    (path := tmp_path / "m.mlir").write_bytes(b"module attributes {a.b = " + b"[" * 500_000)
    with pytest.raises(TmpatchError, match=r"m\.mlir crashed"):
        tmpatch.check(path)


@pytest.mark.parametrize(("kind", "count"), [("onnx", 400), ("onnxtxt", 30), ("mlir", 30), ("bytecode", 30)])
def test_damage_gives_valid_ir_or_our_error(kind, count):
    original = encoded(kind)
    refused = 0
    for seed in range(count):
        data = damaged(original, seed)
        if kind.startswith("onnx"):
            try:
                load_model(data)
                assert import_graph(data).operation.verify()
            except TmpatchError:
                refused += 1
        else:  # MLIR's parser may crash, so it runs in a child, as under every command.
            ending = isolated(lambda _, data=data: parse_mlir(data).operation.verify(), timeout=20)
            assert ending.value or ending.error or ending.how == "crashed", ending.detail
            refused += not ending.value
    assert refused > count / 4
