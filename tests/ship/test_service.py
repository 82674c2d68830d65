"""What a long-running process does to a session: files that change, other machines, memory."""

import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import tmpatch
from e2e.harness import as_model
from tmpatch.backends.iree.compiler import compile_to_file
from tmpatch.backends.iree.pace import Pace
from tmpatch.graph.interface import Crossing, Interface, Value
from tmpatch.processes.isolate import isolated

pytest.importorskip("iree.compiler")

STORED = Path(__file__).with_name("stored")
ROW = np.zeros((1, 1024), "f")
ALIASES = """
g (float[N,1024] x) => (float[N,1024] y, float[N,1024] again, float[N,1024] same) {
    y = Add(x, w)
    again = Identity(y)
    same = Identity(x)
}
"""


def adder(start):
    model = as_model(ALIASES)
    model.graph.initializer.append(onnx.numpy_helper.from_array(start + np.arange(1024, dtype="f"), "w"))
    return model


def first(session):
    return session.run(None, {"x": ROW})[0][0, 0]


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("adder") for _ in range(2)]
    for start, folder in zip((1, 500), folders):
        tmpatch.compile(adder(start), folder / "m.vmfb", externalize_params=True)
    return folders


@pytest.fixture
def vmfb(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "own") / "m.vmfb"


def test_a_backup_keeps_its_weights_and_others_are_refused(built, vmfb):
    for name in ("m.vmfb", "m_params.irpa"):
        shutil.copy(vmfb.with_name(name), vmfb.with_name(f"old{name[1:]}"))
    shutil.copytree(built[1], vmfb.parent, dirs_exist_ok=True)
    assert [first(tmpatch.Session(vmfb.with_name(name))) for name in ("old.vmfb", "m.vmfb")] == [1, 500]
    with pytest.raises(tmpatch.TmpatchError, match="holds other weights"):
        tmpatch.Session(vmfb, params=vmfb.with_name("old_params.irpa"))


def test_a_cut_archive_is_an_error(vmfb):
    os.truncate(vmfb.with_name("m_params.irpa"), 2000)
    with pytest.raises(tmpatch.TmpatchError, match=r"m_params\.irpa"):
        tmpatch.Session(vmfb)


def test_open_files_may_be_overwritten_or_emptied(built, vmfb):
    session = tmpatch.Session(vmfb)
    shutil.copytree(built[1], vmfb.parent, dirs_exist_ok=True)
    assert first(session) == 1
    for path in vmfb.parent.iterdir():
        os.truncate(path, 0)
    assert first(session) == first(pickle.loads(pickle.dumps(session))) == 1


def test_the_model_behind_an_overridable_input_may_change(tmp_path):
    text = "g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {1, 2}> { y = OP(x, b) }"
    onnx.save(as_model(text.replace("OP", "Add")), tmp_path / "m.onnx")
    session, x = tmpatch.Session(tmp_path / "m.onnx"), np.float32([3, 4])
    onnx.save(as_model(text.replace("OP", "Sub")), tmp_path / "m.onnx")
    assert session.run(None, {"x": x, "b": x})[0].tolist() == [6, 8]


def test_read_only_files_load(vmfb):
    def as_nobody(_):
        os.chdir(vmfb.parent)
        if os.geteuid() == 0:
            os.seteuid(65534)
        return first(tmpatch.Session("m.vmfb"))

    tmpatch.Session(vmfb)  # Loads the modules, which that user may not read.
    for path in vmfb.parent.iterdir():
        path.chmod(0o444)
    vmfb.parent.chmod(0o755)
    assert isolated(as_nobody, timeout=30).result("loading") == 1


def test_a_session_may_be_freed_while_an_exception_is_raised(vmfb):
    def open_two(_):
        with pytest.raises((OSError, tmpatch.TmpatchError)):
            return tmpatch.Session(vmfb), tmpatch.Session("missing.vmfb")

    assert isolated(open_two, timeout=30).how == "returned"


@pytest.mark.parametrize("name", ["untied", "tied"])
def test_stored_files_of_version_1_open(name):
    if os.uname().machine != "x86_64":
        pytest.skip("they hold x86-64 code")
    (y,) = tmpatch.Session(STORED / f"version-1-{name}.vmfb").run(None, {"x": np.ones(128, "f")})
    np.testing.assert_array_equal(y, 1 + np.arange(128))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names CPUs that an x86-64 machine is not")
@pytest.mark.parametrize(
    ("cpu", "message"), [("bdver2", "needs fma4.*--cpu"), ("cortex-a72", "is for aarch64")]
)
def test_a_file_for_another_cpu_is_refused(tmp_path, cpu, message):
    tmpatch.compile(adder(1), tmp_path / "m.vmfb", cpu=cpu)
    with pytest.raises(tmpatch.TmpatchError, match=message):
        tmpatch.Session(tmp_path / "m.vmfb")


def test_a_file_from_a_newer_compiler_is_refused(vmfb):
    vmfb.write_bytes(vmfb.read_bytes().replace(b'"compiler":"3', b'"compiler":"9'))
    with pytest.raises(tmpatch.TmpatchError, match="upgrade iree-base-runtime"):
        tmpatch.Session(vmfb)


def test_an_optimisation_level_keeps_the_guards():
    model = as_model("g (float[4,3] x, int64[2] i) => (float[2,3] y) { y = Gather(x, i) }")
    session = tmpatch.Session(model, flags=["--iree-opt-level=O3"], verify=False)
    with pytest.raises(tmpatch.RunError, match="index"):
        session.run(None, {"x": np.ones((4, 3), "f"), "i": [1, 7]})


def test_a_pinned_constant_in_another_shape_is_refused():
    model = as_model("g (float[2,1] x, float[?,?] k) => (float[?,?] y) { y = Add(x, k) }")
    session, x = tmpatch.Session(model, constants={"k": [[1, 2]]}), np.float32([[0], [10]])
    assert session.run(None, {"x": x, "k": np.float32([[1, 2]])})[0].tolist() == [[1, 2], [11, 12]]
    with pytest.raises(tmpatch.InvalidInput, match="pinned in the shape"):
        session.run(None, {"x": x, "k": np.float32([[1], [2]])})


@pytest.mark.parametrize(
    ("dtype", "fitting", "beyond"),
    [
        ("u1", 255, 256),
        ("u1", 0, np.int64(-1)),
        ("i4", 7, np.array(2**40)),
        ("u8", 2**64 - 1, np.int8(-1)),
        ("?", 1, 2),
        ("f2", np.inf, 1e6),
        (ml_dtypes.int4, -8, 8),
    ],
)
def test_a_number_that_does_not_fit_is_refused(dtype, fitting, beyond):
    crossing = Crossing(Interface([Value.tensor("x", tmpatch.DType.from_numpy(np.dtype(dtype)), [1])], []))
    assert crossing.arguments([[fitting]])[0].tolist() == [fitting]
    with pytest.raises(tmpatch.InvalidInput):
        crossing.arguments([[beyond]])


@pytest.mark.parametrize("threads", [1, 2])
def test_large_results_are_the_callers_own(vmfb, threads):
    def work(_):
        session = tmpatch.Session(vmfb, threads)
        x = session.run(None, {"x": np.zeros((100, 1024), "f")})[0]  # Aligned, so it is not copied again.
        arrays = [x, *session.run(None, {"x": x}), *session.run(None, {"x": x})]
        del session
        for array in arrays:
            array += 100
        return [float(array[-1, 0]) for array in arrays]

    assert isolated(work, timeout=30).result("running") == [101, 102, 102, 101, 102, 102, 101]


@pytest.mark.parametrize("threads", [1, 2])
def test_memory_follows_the_recent_calls(vmfb, threads):
    session, x = tmpatch.Session(vmfb, threads), np.ones((9000, 1024), "f")
    before = resident_mb()
    for rows in [*range(8990, 8996), *range(1, 40)]:
        session.run(None, {"x": x[:rows]})
    assert resident_mb() - before < 80


def test_memory_is_flat_over_many_calls_of_changing_shapes(vmfb):
    session, x, seen = tmpatch.Session(vmfb, 2), np.ones((64, 1024), "f"), []
    for sizes in np.random.default_rng(0).integers(1, 65, (5, 2000)):
        for rows in sizes:
            session.run(None, {"x": x[:rows]})
        seen.append(resident_mb())
    assert seen[-1] - seen[0] < 5


def test_the_pool_still_helps_after_other_sizes(vmfb):
    def work(_):
        from tmpatch.backends.iree.runtime import Program

        program, x = Program(vmfb, 1), np.ones((9000, 1024), "f")
        program.add_archive("model", vmfb.with_name("m_params.irpa"))
        for rows in [*range(1, 40), 9000]:
            program.call("main", [x[:rows]], [x.dtype])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        program.call("main", [x], [x.dtype])
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert isolated(work, timeout=60).result("running") < 1000


def test_a_long_loop_on_two_threads_takes_no_memory():
    text = """g (float[2] x, int64 n) => (float[2] y) { y = Loop(n, "", x) <body =
        b (int64 i, bool go, float[2] s) => (bool more, float[2] t) { more = Identity(go) t = Neg(s) }> }"""
    session = tmpatch.Session(as_model(text), 2, verify=False)
    before = resident_mb()
    assert session.run(None, {"x": [1, 2], "n": 30_001})[0].tolist() == [-1, -2]
    assert resident_mb() - before < 50


def test_random_numbers_never_repeat_on_two_threads():
    session = tmpatch.Session(
        as_model("g () => (float[4] y) { y = RandomUniform<shape=[4]>() }"), 2, verify=False
    )
    assert len({session.run(None, {})[0].tobytes() for _ in range(20)}) == 20


@pytest.mark.parametrize(("alone", "shared"), [(1e-4, 5e-4), (0.02, 0.01), (8, 4), (1, 3)])
def test_calls_go_the_faster_way(alone, shared):
    pace, spent = Pace(workers=2), 0
    for _ in range(10_000):
        seconds = shared if pace.on_workers else alone
        pace.record(seconds)
        spent += seconds
    assert spent < 1.1 * 10_000 * min(alone, shared)


def test_one_input_gives_the_same_bytes(built, tmp_path):
    steps = []
    tmpatch.compile(adder(1), tmp_path / "m.vmfb", externalize_params=True, progress=steps.append)
    for name in ("m.vmfb", "m_params.irpa"):
        assert (tmp_path / name).read_bytes() == (built[0] / name).read_bytes()
    assert any("(1 of 2)" in step for step in steps)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_compile_leaves_nothing(tmp_path, ending):
    onnx.save(adder(1), tmp_path / "m.onnx")
    script = (
        "import os, tmpatch\n"
        f"stop = lambda step: 'with IREE' in step and os.kill(os.getpid(), {int(ending)})\n"
        "tmpatch.compile('m.onnx', 'm.vmfb', externalize_params=True, progress=stop)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert done.returncode == -ending
    (tmp_path / ".ses").unlink(missing_ok=True)  # Importing onnxruntime makes it.
    deadline = time.monotonic() + 30
    while os.listdir(tmp_path) != ["m.onnx"] and time.monotonic() < deadline:
        time.sleep(0.05)
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_a_full_disk_is_called_that(tmp_path, monkeypatch):
    script = tmp_path / "iree-compile"
    script.write_text(
        "#!/bin/sh\necho 'LLVM ERROR: IO failure on output stream: No space left on device'; exit 1"
    )
    script.chmod(0o700)
    monkeypatch.setattr("iree.compiler.tools.binaries.find_tool", lambda _: str(script))
    with pytest.raises(tmpatch.TmpatchError, match=r"cannot write.*No space left"):
        compile_to_file(tmpatch.import_onnx(adder(1)), tmp_path / "m.vmfb")


def test_the_runtime_alone_serves_a_file(vmfb, tmp_path):
    root = Path(__file__).parents[2]
    (command,) = (line for line in (root / "docs/session.md").read_text().splitlines() if "--no-deps" in line)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    install = command.replace("pip", f"{sys.executable} -m pip --python {python}", 1)
    subprocess.run(install, shell=True, cwd=root, env=environment, check=True)
    assert sum(path.lstat().st_size for path in (tmp_path / "venv/lib").rglob("*")) < 150e6
    script = f"import tmpatch; print(tmpatch.Session({str(vmfb)!r}).run(None, dict(x=[[1] * 1024]))[0][0, 0])"
    assert subprocess.check_output([python, "-c", script], env=environment, text=True) == "2.0\n"
