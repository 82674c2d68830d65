"""The examples in the docs run, and their links lead somewhere."""

import os
import re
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


def test_the_example_of_labels(folder):
    pytest.importorskip("iree.compiler")
    test_python_examples("inputs-and-outputs.md", folder)


def test_shipping(folder):
    pytest.importorskip("iree.compiler")
    for language, code in blocks("docs/shipping.md"):
        if language != "text":
            (folder / "example.py").write_text(code)
            done = shell(code if language == "sh" else "python example.py", folder)
            assert done.returncode == 0, done.stderr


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
