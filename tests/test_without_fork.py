"""Every command works as on Windows, which has neither `os.fork` nor `resource`."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tmpatch.backends.iree.tools import has_iree

MODEL = Path(__file__).parents[1] / "examples/training_batch_norm.onnxtxt"
RELU = '<ir_version: 10, opset_import: ["" : 21]> g (float[9] x) => (float[9] y) { y = Relu(x) }'
WRONG = """import tmpatch
from tmpatch_passes.targets.linalg import linalg

acme = linalg.derive("acme")

@tmpatch.rule("Relu", 14)
def no_relu(x):
    return x
"""
CRASHING = "import os, tmpatch\ncrash = tmpatch.rule('Relu', 14)(lambda x: os.abort())\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\ndel os.fork\nsys.modules['resource'] = None\n"
    )
    (tmp_path / "relu.onnxtxt").write_text(RELU)
    (tmp_path / "wrong.py").write_text(WRONG)
    (tmp_path / "crashing.py").write_text(CRASHING)

    def run(tool, *arguments):
        command = [Path(sysconfig.get_path("scripts"), tool), *arguments]
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        (["lower", MODEL, "-o", "-"], 0, "linalg.generic"),
        (["verify", MODEL], 0, "matches onnxruntime"),
        (["check", MODEL, "--load-rules", "crashing.py"], 2, "SIGABRT"),
        (
            ["reduce", "relu.onnxtxt", "--load-rules", "wrong.py", "--to", "acme", "-o", "bug"],
            0,
            "wrong at run",
        ),
        (["sweep", "--op", "Neg", "--cases", "2", "--no-stock"], 0, "2 of 2 right"),
        (["rules", "--audit", "--op", "Elu"], 0, "needed"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_command_works(run, arguments, code, expected):
    found, output = run("tmpatch", *arguments)
    assert found == code and expected in output, output


def test_opt_works(run):
    code, output = run("tmpatch-opt", MODEL, "--tmpatch")
    assert code == 0 and "torch.aten.rsqrt" in output


@pytest.mark.skipif(not has_iree(), reason="IREE is not installed")
def test_compile_works(run, tmp_path):
    code, output = run("tmpatch", "compile", MODEL, "-o", "model.vmfb")
    assert code == 0 and (tmp_path / "model.vmfb").stat().st_size, output
