import json
from dataclasses import dataclass

import onnx
import pytest

from e2e.harness import as_model
from tmpatch.cli.main import main

WRONG_RULE = """
from tmpatch import rule


@rule("Softsign", (1, 22))
def wrong_softsign(x):
    return x / (x * x + 1)
"""


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def tmpatch(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def saved(tmp_path):
    def save(model, opset=None, name="my modèle.onnx"):
        onnx.save(as_model(model, opset), tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def wrong_rule(tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_RULE)
    return tmp_path / "wrong.py"


@pytest.fixture
def deep_network(saved):
    """120 nodes, of which `n71` is the only Softsign. None after it damps an error."""
    steps = ["Add({}, x0)", "Neg({})"] * 60
    steps[31] = "Tanh({})"
    steps[71] = "Softsign({})"
    body = "\n".join(f"[n{i}] x{i + 1} = {step.format(f'x{i}')}" for i, step in enumerate(steps))
    return saved(f"g (float[4,8] x0) => (float[4,8] x120) {{ {body} }}")
