import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import tmpatch
from e2e.harness import as_model
from tmpatch.backends.iree.metadata import Metadata
from tmpatch.processes.isolate import isolated

pytest.importorskip("iree.compiler")

LOOKUP = """
lookup (int64[batch,tokens] ids, float[batch,tokens,2] scale, int64 rate) => (float[batch,tokens,2] y, int64 twice)
<float[3,2] table = {0, 1, 2, 3, 4, 5}>
{
    [embed] rows = Gather(table, ids)
    y = Mul(rows, scale)
    twice = Add(rate, rate)
}
"""
TABLE = np.arange(6, dtype="f").reshape(3, 2)


def feeds(batch=2, tokens=3, **changes):
    ids = np.arange(batch * tokens).reshape(batch, tokens) % 3
    return {"ids": ids, "scale": np.full((batch, tokens, 2), 2, "f"), **changes}


def assert_right(session, given):
    np.testing.assert_array_equal(session.run(["y"], given)[0], TABLE[given["ids"]] * given["scale"])


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("lookup") / "lookup.vmfb"
    return Path(tmpatch.compile(as_model(LOOKUP), path, constants={"rate": 8}).output)


@pytest.fixture(scope="module")
def session(compiled):
    return tmpatch.Session(compiled, threads=2)


def test_inputs_and_outputs_are_described_as_onnxruntime_does(session):
    peer = onnxruntime.InferenceSession(as_model(LOOKUP).SerializeToString())
    for ours, theirs in [
        (session.get_inputs(), peer.get_inputs()[:2]),
        (session.get_outputs(), peer.get_outputs()),
    ]:
        assert [(v.name, v.type, v.shape) for v in ours] == [(v.name, v.type, v.shape) for v in theirs]


def test_outputs_come_in_the_order_asked_for(session):
    twice, y = session.run(["twice", "y"], input_feed=feeds(rate=8), run_options=onnxruntime.RunOptions())
    assert twice == 16 and y.shape == (2, 3, 2)


@pytest.mark.parametrize(
    "given",
    [
        feeds(1, 1),
        feeds(0, 3),
        feeds(ids=np.array([[0, 1], [2, 0], [1, 1]]).T),
        feeds(ids=[[0, 1, 2], [2, 1, 0]]),
        feeds(scale=np.broadcast_to(np.array([1, 2], ">f4"), (2, 3, 2))),
    ],
)
def test_arrays_of_any_layout(session, given):
    assert_right(session, given)


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        (None, feeds(idz=1), "no input named 'idz'; it has 'ids', 'scale'"),
        (None, {"ids": [[0]]}, "no value is given for the input 'scale'"),
        (None, list(feeds().values()), "in a dict by name"),
        (["z"], feeds(), "no output named 'z'"),
        (None, feeds(ids=np.zeros((2, 3), "i4")), "'ids' has the type int32, but the model takes int64"),
        (None, feeds(ids=[[0.5]]), "'ids' has the type float64"),
        (None, feeds(ids=np.zeros(3, "i8")), "'ids' has rank 1"),
        (None, feeds(scale=np.zeros((2, 3, 5), "f")), "'scale' has size 5 on axis 2"),
        (None, feeds(rate=9), "'rate' was pinned to another value"),
    ],
)
def test_a_bad_call_is_one_error_and_leaves_the_session_usable(session, names, given, message):
    with pytest.raises(tmpatch.InvalidInput, match=message):
        session.run(names, given)
    assert_right(session, feeds())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (feeds(ids=np.full((2, 3), 3)), "embed"),
        (feeds(ids=np.full((2, 3), -(10**9))), "embed"),
        (feeds(scale=np.ones((2, 4, 2), "f")), "tokens.*--independent-dims"),
    ],
)
def test_a_failed_guard_is_one_error_and_leaves_the_session_usable(session, given, message):
    with pytest.raises(tmpatch.RunError, match=message) as caught:
        session.run(None, given)
    assert "\n" not in str(caught.value) and "bytecode" not in str(caught.value)
    assert_right(session, feeds())


def test_guards_can_be_left_out():
    assert "assert" in str(tmpatch.import_onnx(as_model(LOOKUP)))
    assert "assert" not in str(tmpatch.import_onnx(as_model(LOOKUP), guards=False))


def test_calls_from_several_threads(session):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: assert_right(session, feeds(1 + size % 7, 1 + size % 5)), range(200)))


def test_calls_of_changing_shapes_do_not_leak(session):
    def resident_bytes_after(calls):
        for call in range(calls):
            session.run(None, feeds(1 + call % 13, 1 + call % 769))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_bytes_after(1000)
    assert resident_bytes_after(10_000) - before < 2 << 20


def test_results_and_errors_outlive_their_session(compiled):
    def outlive(_):
        (y,) = tmpatch.Session(compiled).run(["y"], feeds())
        with pytest.raises(tmpatch.RunError) as caught:
            tmpatch.Session(compiled).run(None, feeds(ids=np.full((2, 3), 3)))
        del caught
        gc.collect()
        return y

    np.testing.assert_array_equal(isolated(outlive, timeout=30).value, TABLE[feeds()["ids"]] * 2)


def test_a_forked_process_can_use_iree_after_its_parent(session):
    import iree.runtime

    iree.runtime.Config("local-task")
    assert isolated(lambda _: assert_right(session, feeds()), timeout=30).how == "returned"
    assert tmpatch.verify(as_model("g (float[4] x) => (float[4] y) { y = Neg(x) }"), to="iree", timeout=60).ok


def test_a_forked_process_can_drop_its_parents_session(compiled):
    held = [tmpatch.Session(compiled, threads=2)]
    assert_right(held[0], feeds())
    assert isolated(lambda _: held.clear(), timeout=10).how == "returned"


def test_loading_needs_no_compiler(compiled):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["iree.compiler", "torch_mlir", "onnx", "onnxruntime"]))
import tmpatch
print(tmpatch.Session({str(compiled)!r}).run(["y"], dict(ids=[[2]], scale=[[[1, 2]]]))[0].tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[[[4.0, 10.0]]]\n", "")


def test_the_arguments_of_onnxruntime_are_taken(compiled):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with pytest.warns(UserWarning, match="ignores CUDAExecutionProvider"):
        session = tmpatch.Session(compiled.read_bytes(), options, providers=[("CUDAExecutionProvider", {})])
    assert_right(session, feeds())


def test_a_damaged_file_is_an_error(compiled, tmp_path):
    (tmp_path / "cut.vmfb").write_bytes(compiled.read_bytes()[:3000])
    with pytest.raises(tmpatch.TmpatchError, match="IREE cannot read"):
        tmpatch.Session(tmp_path / "cut.vmfb")


def test_metadata_may_gain_keys_but_not_kinds():
    value = '{"name": "x", "type": "tensor(float)", "shape": [], "element": 1, "kind": "tensor", "new": 1}'
    text = f'{{"version": 1, "inputs": [{value}], "outputs": [], "defaults": [], "constants": {{}}, "archive": null}}'
    assert Metadata.from_json(text).inputs[0].dtype == np.float32
    for newer in (text.replace('"tensor"', '"sparse"'), text.replace('"version": 1', '"version": 2')):
        with pytest.raises(tmpatch.TmpatchError, match="a newer tmpatch"):
            Metadata.from_json(newer)


def test_every_type_crosses():
    types = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    types += [
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2fnuz,
        ml_dtypes.int4,
        ml_dtypes.uint4,
    ]
    given = {f"x{i}": np.array([-2, 0, 3, 1]).astype(dtype) for i, dtype in enumerate(types)}
    names = [
        onnx.TensorProto.DataType.Name(tmpatch.DType.from_numpy(x.dtype).code).lower() for x in given.values()
    ]
    inputs, outputs = (", ".join(f"{name}[N] {side}{i}" for i, name in enumerate(names)) for side in "xy")
    body = " ".join(f"y{i} = Identity(x{i})" for i in range(len(types)))
    results = tmpatch.Session(as_model(f"g ({inputs}) => ({outputs}) {{ {body} }}", 23)).run(None, given)
    for result, array in zip(results, given.values(), strict=True):
        assert result.dtype == array.dtype and result.tolist() == array.tolist()


def test_float64_functions_link_by_themselves_and_an_initializer_can_be_fed(monkeypatch):
    monkeypatch.setenv("PATH", "")
    model = as_model(
        "g (double[2] x, double[2] b) => (double[2] y) <double[2] b = {1, 2}> { s = Add(x, b) y = Tanh(s) }"
    )
    session, x = tmpatch.Session(model.SerializeToString()), np.array([0.1, -1.7])
    assert [value.name for value in session.get_inputs() + session.get_overridable_initializers()] == [
        "x",
        "b",
    ]
    np.testing.assert_allclose(session.run(None, {"x": x})[0], np.tanh(x + np.array([1, 2])), rtol=1e-14)
    np.testing.assert_allclose(session.run(None, {"x": x, "b": x})[0], np.tanh(x + x), rtol=1e-14)
