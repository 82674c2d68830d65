"""The calls that applications make on onnxruntime's session."""

import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue

import tmpatch
from e2e.harness import as_model

pytest.importorskip("iree.compiler")

X = np.float32([[1, 2]])


def shifter():
    model = as_model("shift (float[N,2] x) => (float[N,2] y) <float[2] b = {10, 20}> { y = Add(x, b) }")
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", 'a "model"\n', "a graph"
    onnx.helper.set_model_props(model, {"character": "é\n字"})
    return model.SerializeToString()


def options_with(**initializers):
    options = onnxruntime.SessionOptions()
    values = {name: OrtValue.ortvalue_from_numpy(array) for name, array in initializers.items()}
    for name, value in values.items():
        options.add_initializer(name, value)
    return options, values


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return tmpatch.compile(shifter(), tmp_path_factory.mktemp("shift") / "shift.vmfb").output


@pytest.fixture(scope="module")
def session(compiled):
    return tmpatch.Session(path_or_bytes=compiled, disabled_optimizers=["ConstantFolding"])


def test_metadata_is_onnxruntimes(session):
    ours, theirs = vars(session.get_modelmeta()), onnxruntime.InferenceSession(shifter()).get_modelmeta()
    assert ours == {name: getattr(theirs, name) for name in ours}
    assert ours["custom_metadata_map"] == {"character": "é\n字"}


def test_options_and_providers(compiled, session):
    options = onnxruntime.SessionOptions()
    assert tmpatch.Session(compiled, options).get_session_options() is options
    assert session.get_session_options().intra_op_num_threads == 0
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_run_async_reports_outputs_and_errors(session):
    answers = queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "first")
    (y,), data, error = answers.get(timeout=30)
    assert (y.tolist(), data, error) == ([[11, 22]], "first", "")
    session.run_async(["y"], {}, lambda *answer: answers.put(answer), None)
    assert "no value is given" in answers.get(timeout=30)[2]


def test_ort_values_are_fed(session):
    (y,) = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(X)})
    assert session.run(None, {"x": y})[0].tolist() == [[21, 42]]


def test_a_bound_output_is_the_next_input(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.zeros((20_000, 2), "f"))
    binding.bind_output("y")
    for _ in range(3):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    assert (binding.copy_outputs_to_cpu()[0] == [30, 60]).all()


def test_bound_memory_is_read_and_written(session):
    binding, x, y = session.io_binding(), X.copy(), OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("y", y)
    x += 1
    session.run_with_iobinding(binding)
    assert y.numpy().tolist() == [[12, 23]]
    binding.bind_output("y", "cpu", 0, np.float32, [2, 1], x.ctypes.data)
    with pytest.raises(tmpatch.RunError, match="is bound to"):
        session.run_with_iobinding(binding)


def test_a_library_opens_our_session_with_its_options_honoured():
    options, _alive = options_with(b=np.float32([5, 6]))
    options.add_free_dimension_override_by_name("N", 1)
    options.add_free_dimension_override_by_name("unknown", 7)
    with tmpatch.replace_onnxruntime():
        session = onnxruntime.InferenceSession(shifter(), sess_options=options)
    assert isinstance(session, tmpatch.Session)
    assert not issubclass(onnxruntime.InferenceSession, tmpatch.Session)
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert each.get_inputs()[0].shape == [1, 2]
        assert each.run(None, {"x": X})[0].tolist() == [[6, 8]]


def test_an_initializer_that_cannot_be_honoured_is_refused(compiled):
    options, _alive = options_with(b=np.float32([5, 6, 7]))
    with pytest.raises(tmpatch.TmpatchError, match="'b' was compiled in"):
        tmpatch.Session(compiled, options)
    with pytest.raises(tmpatch.TmpatchError, match="another type or shape"):
        tmpatch.Session(shifter(), options)
