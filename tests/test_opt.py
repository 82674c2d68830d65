"""How tmpatch-opt fails. What it prints when it works is tested in lit_tests/driver."""

import os
import resource
import signal
import subprocess
import sys

import pytest

OPT = [sys.executable, "-m", "tmpatch.cli.opt"]
MLIR = "func.func @f() {\n  return\n}\n"
ONNX = '<ir_version: 10, opset_import: ["" : 18]> g (float[n] x) => (float[n] y) { y = Relu(x) }'


def opt(folder, *arguments, stdout=subprocess.PIPE, **options):
    return subprocess.run(
        [*OPT, *arguments], cwd=folder, stdout=stdout, stderr=subprocess.PIPE, text=True, **options
    )


def assert_one_error(result, message):
    assert result.returncode > 0
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, [], "cannot read in: No such file"),
        (MLIR[:16], [], "in:1:"),
        (MLIR, ["--canonicalise"], "did you mean --canonicalize?"),
        (MLIR, ["--cse=depth=1"], "no such option depth"),
        (MLIR, ["--tmpatch=fast"], "has no option 'fast'"),
        (MLIR, ["--pass-pipeline=builtin.module(cse"], "missing ')'"),
        (MLIR, ["--dim", "n"], "expected NAME=SIZE"),
        (MLIR, ["--dim", "n=1"], "need an ONNX model"),
        (ONNX, ["--dim", "m=1"], "no input dim named 'm'"),
        (MLIR + "// expected-error {{boom}}", ["--verify-diagnostics"], '"boom" was not produced'),
        (MLIR[:16], ["--verify-diagnostics"], "unexpected error"),
    ],
)
def test_bad_input_gives_one_error_and_no_file(tmp_path, content, arguments, message):
    if content is not None:
        (tmp_path / "in").write_text(content)
    assert_one_error(opt(tmp_path, "in", *arguments, "-o", "out"), message)
    assert set(os.listdir(tmp_path)) <= {"in"}


def test_output_may_replace_mlir_but_not_a_model(tmp_path):
    (tmp_path / "a").write_text(MLIR)
    (tmp_path / "b").write_text(ONNX)
    assert opt(tmp_path, "a", "-o", "a").returncode == 0
    assert (tmp_path / "a").read_text().startswith("module {\n  func.func @f")
    assert_one_error(opt(tmp_path, "b", "-o", "./b"), "would replace the ONNX model")
    assert (tmp_path / "b").read_text() == ONNX


def test_no_room_for_the_output(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8))

    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    result = opt(tmp_path, "-o", "out", input=MLIR, preexec_fn=limit_file_size, env=environment)
    assert_one_error(result, "File too large")
    assert not os.listdir(tmp_path)


def test_closed_pipe_is_silent(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    result = opt(tmp_path, input=MLIR, stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, "")


def test_interrupt_leaves_no_file_and_no_process(tmp_path):
    (tmp_path / "slow.py").write_text("import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(60)\n")
    command = [*OPT, "--load-rules", "slow.py", "-o", "out"]

    def heed_interrupts():  # A shell's background jobs inherit an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed_interrupts, **pipes) as process:
        worker = int(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"error: interrupted\n", 130)
    assert set(os.listdir(tmp_path)) <= {"slow.py", "__pycache__"}
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
