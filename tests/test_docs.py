"""The examples in the docs run, and their links lead somewhere."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder):
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    """Has the examples, and the `model.onnx` that the docs speak of."""
    import onnx

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    model = onnx.parser.parse_model((ROOT / "examples/training_batch_norm.onnxtxt").read_text())
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.parametrize("page", ["python-api.md", "command-line.md"])
def test_python_examples(page, folder):
    examples = [code for language, code in blocks(f"docs/{page}") if language == "python"]
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(examples)], cwd=folder, capture_output=True, text=True
    )
    assert examples and done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", ["inputs-and-outputs.md", "training.md"])
def test_python_examples_that_compile(page, folder):
    pytest.importorskip("iree.compiler")
    test_python_examples(page, folder)


def walk(page, folder):
    """Runs the page's examples in turn, and gives all that they print."""
    printed = ""
    for language, code in blocks(f"docs/{page}"):
        if language != "text":
            (folder / "example.py").write_text(code)
            done = shell(code if language == "sh" else "python example.py", folder)
            assert done.returncode == 0, done.stdout + done.stderr
            printed += done.stdout + done.stderr
    return printed


def test_shipping(folder):
    pytest.importorskip("iree.compiler")
    walk("shipping.md", folder)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the xla extra")
def test_the_walk_to_a_call_through_jax(folder):
    import numpy as np
    import onnxruntime

    assert "ran on XLA" in walk("xla.md", folder)
    call = np.load(folder / "call.npz")
    (expected,) = onnxruntime.InferenceSession(folder / "classifier.onnx").run(None, {"image": call["image"]})
    np.testing.assert_allclose(call["probabilities"], expected, rtol=1e-4)


@pytest.mark.skipif(not shutil.which("vela", path=ENVIRONMENT["PATH"]), reason="needs the arm extra")
def test_the_walk_to_vela(folder):
    printed = walk("integer-npu.md", folder)
    assert "ran on Arm's reference model" in printed and "input 'image' is int8, with scale" in printed
    assert "CPU operators = 0 " in printed and list(folder.glob("npu/int8_vela.*"))


@pytest.mark.parametrize("page", ["writing-a-rule.md", "writing-a-pattern.md", "targets.md"])
def test_tutorials(page, tmp_path):
    for language, code in blocks(f"docs/{page}"):
        if language == "sh":
            done = shell(code, tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
        else:
            path = tmp_path / code.split()[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(code)


def test_the_readme_shows_what_its_commands_print(folder):
    sessions = "".join(code for language, code in blocks("README.md") if language == "console")
    steps = [step.splitlines() for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]
    assert steps
    for command, *lines in steps:
        done = shell(command, folder)
        assert (done.returncode != 0) == any("error:" in line for line in lines), done.stderr
        for line in lines:
            assert line.removesuffix("...") in done.stdout + done.stderr


def test_the_readme_prints_the_training_batch_norm_whole(folder):
    (session,) = [code for _, code in blocks("README.md") if "--decompose-onnx-training-bn" in code]
    command, printed = session.removeprefix("$ ").split("\n", 1)
    assert shell(command, folder).stdout.strip() == printed.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
