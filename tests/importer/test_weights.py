"""Constants of every type, wherever their bytes are kept."""

import gc
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tmpatch.errors import InvalidModel
from tmpatch.importer import import_graph, load_model

WEIGHT = np.arange(3000, dtype=np.float32)
NUMERIC = sorted(set(TensorProto.DataType.values()) - {TensorProto.UNDEFINED, TensorProto.STRING})


def returning(*nodes, **constants):
    """A model whose output is the value named `w`."""
    return helper.make_model(helper.make_graph(nodes, "g", [], [onnx.ValueInfoProto(name="w")], **constants))


def with_weight(array):
    return returning(initializer=[numpy_helper.from_array(array, "w")])


def external(folder, location="w.bin", **entries):
    tensor = TensorProto(
        name="w", data_type=TensorProto.FLOAT, dims=[3000], data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(returning(initializer=[tensor]).SerializeToString())
    return folder / "m.onnx"


def resource_bytes(module):
    return bytes.fromhex(re.search(r'"0x[0-9A-F]{8}([0-9A-F]*)"', str(module))[1])


@pytest.mark.parametrize("code", NUMERIC, ids=TensorProto.DataType.Name)
def test_typed_fields_and_raw_data_agree(code):
    values = np.array([1, 1, 0, 1, 0]).astype(helper.tensor_dtype_to_np_dtype(code))
    raw = numpy_helper.from_array(values, "w")
    typed = helper.make_tensor("w", code, [5], values)
    if code == TensorProto.FLOAT8E8M0:  # It has no zero, and make_tensor rounds otherwise.
        typed.int32_data[:] = raw.raw_data
    assert not typed.raw_data
    assert load_model(returning(initializer=[typed])).graph.initializer[0].raw_data == raw.raw_data
    assert str(import_graph(returning(initializer=[typed]))) == str(import_graph(with_weight(values)))
    in_attribute = import_graph(returning(helper.make_node("Custom", [], ["w"], domain="x", table=raw)))
    assert re.search(r"torch.onnx.table = dense<\[\(?(1|true)", str(in_attribute))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    values = numpy_helper.from_array(np.int32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    assert "dense<[[0, 7, 0], [0, 0, 9]]>" in str(import_graph(returning(sparse_initializer=[sparse])))
    sparse.dims[1] = 2
    with pytest.raises(InvalidModel, match="indices of sparse tensor 'w'"):
        import_graph(returning(sparse_initializer=[sparse]))


@pytest.mark.parametrize("fields", [{"raw_data": b"1234"}, {"float_data": [1]}, {}, {"dims": [-2]}])
def test_data_that_does_not_fit_the_shape(fields):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, **{"dims": [2], **fields})
    with pytest.raises(InvalidModel, match="tensor 'w' has"):
        import_graph(returning(initializer=[tensor]))


def test_weights_inside_a_constant_node_of_a_subgraph():
    branch = returning(helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(WEIGHT))).graph
    data = returning(helper.make_node("If", [""], ["w"], then_branch=branch)).SerializeToString()
    assert resource_bytes(import_graph(data)) == WEIGHT.tobytes()
    loaded = load_model(data).graph.node[0].attribute[0].g.node[0].attribute[0].t
    assert np.array_equal(numpy_helper.to_array(loaded), WEIGHT)


def test_large_weights_are_not_copied_and_outlive_their_file(tmp_path):
    weight = np.arange(5 << 20, dtype=np.int32)
    onnx.save(with_weight(weight), tmp_path / "m.onnx")
    import_graph(with_weight(WEIGHT))  # Loads the modules.
    tracemalloc.start()
    module = import_graph(tmp_path / "m.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (tmp_path / "m.onnx").unlink()
    gc.collect()
    assert peak < weight.nbytes / 10
    module.operation.write_bytecode(str(tmp_path / "m.bc"))
    assert weight.tobytes() in (tmp_path / "m.bc").read_bytes()


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"abc" + WEIGHT.tobytes() + b"rest")
    path = external(tmp_path, offset=3)
    assert resource_bytes(import_graph(path)) == WEIGHT.tobytes()
    assert load_model(path).graph.initializer[0].raw_data == WEIGHT.tobytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "w.bin"]
    with pytest.raises(InvalidModel, match="pass the model's path"):
        import_graph(path.read_bytes())


def test_hugging_face_cache_layout(tmp_path):
    external(tmp_path / "blobs").rename(tmp_path / "blobs/1a")
    (tmp_path / "blobs/2b").write_bytes(WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/1a")
    (snapshot / "w.bin").symlink_to("../../blobs/2b")
    assert resource_bytes(import_graph(snapshot / "m.onnx")) == WEIGHT.tobytes()


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("{tmp}/outside.bin", {}, "absolute path"),
        ("../outside.bin", {}, "is outside the model's folder"),
        ("sub/../../outside.bin", {}, "is outside the model's folder"),
        ("link.bin", {}, "link that leads outside"),
        ("gone.bin", {}, "'gone.bin' of tensor 'w' is missing"),
        ("w.bin", {"offset": 4}, "is truncated"),
        ("w.bin", {"offset": -4}, "bad offset"),
        ("w.bin", {"length": 8}, "has 8 bytes"),
    ],
)
def test_refused_external_data(tmp_path, location, entries, message):
    path = external(tmp_path / "model", location.format(tmp=tmp_path), **entries)
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    (path.parent / "w.bin").write_bytes(WEIGHT.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(InvalidModel, match=message):
        import_graph(path)


@pytest.mark.parametrize("store", ["hub/blobs", "hub/models--a--b/blobs"])
def test_a_cache_that_keeps_blobs_under_their_first_digits(tmp_path, store):
    blobs, snapshot = tmp_path / store, tmp_path / "hub/models--a--b/snapshots/main/onnx"
    for folder in (blobs / "2b", snapshot):
        folder.mkdir(parents=True)
    external(blobs / "1a").rename(blobs / "1a/1a00")
    (snapshot / "m.onnx").symlink_to(blobs / "1a/1a00")
    for data in (blobs / "2b/2b00", tmp_path / "hub/token"):
        data.write_bytes(WEIGHT.tobytes())
    (snapshot / "w.bin").symlink_to(blobs / "2b/2b00")
    assert resource_bytes(import_graph(snapshot / "m.onnx")) == WEIGHT.tobytes()
    (snapshot / "w.bin").unlink()
    (snapshot / "w.bin").symlink_to(tmp_path / "hub/token")
    with pytest.raises(InvalidModel, match="link that leads outside"):
        import_graph(snapshot / "m.onnx")
