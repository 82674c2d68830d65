"""The folder that `reduce` writes: all that a maintainer needs to see a fault again."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds, write_data_set
from tmpatch.diagnose.experiment import Experiment
from tmpatch.driver.goal import Goal
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.processes.isolate import isolated
from tmpatch.report import printable
from tmpatch.testing.trial import Outcome, import_case

_MODEL, _MLIR, _DATA, _REPORT = "model.onnx", "model.mlir", "test_data_set_0", "report.txt"


@dataclass(frozen=True)
class Specimen:
    model: onnx.ModelProto
    feeds: Feeds
    expected: list[np.ndarray]
    outcome: Outcome


def require_free(output: StrPath) -> None:
    folder = Path(output)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise TmpatchError(f"{folder} already exists; give a new or empty folder")


def write_bug_report(
    output: StrPath, specimen: Specimen, experiment: Experiment, goal: Goal, rule_files: Sequence[StrPath]
) -> tuple[tuple[str, ...], str]:
    """The files written, and the command that shows the fault. On an error, none of them is left."""
    require_free(output)
    folder, is_new = Path(output), not os.path.exists(output)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        command = _fill(folder, specimen, experiment, goal, rule_files)
    except BaseException:
        for path in [folder] if is_new else list(folder.iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise
    return tuple(sorted(str(path) for path in folder.rglob("*") if path.is_file())), command


def _fill(
    folder: Path, specimen: Specimen, experiment: Experiment, goal: Goal, rule_files: Sequence[StrPath]
) -> str:
    model, outcome = specimen.model, specimen.outcome
    (folder / _MODEL).write_bytes(model.SerializeToString())
    if specimen.expected:
        write_data_set(folder / _DATA, model, specimen.feeds, specimen.expected)
    # There is no IR if the import is what fails.
    text = isolated(
        lambda _: str(import_case(model, experiment.options)[0]), timeout=experiment.timeout
    ).value
    if text:
        (folder / _MLIR).write_text(text, encoding="utf-8")

    words = ["tmpatch", "check", _MODEL, *goal.flags]
    if outcome.stage == "run":
        words = ["tmpatch", "verify", _MODEL, "--inputs", _DATA, *goal.flags]
        tolerances = {"rtol": experiment.rtol, "atol": experiment.atol}
        words += [f"--{name}={value}" for name, value in tolerances.items() if value is not None]
    words += [
        f"--{name}={choice}" for name in ("keep", "expand") for choice in getattr(experiment.options, name)
    ]
    words += ["--stock"] * experiment.options.stock
    words += ["--independent-dims"] * experiment.options.independent_dims
    words += ["--strict"] * experiment.options.strict
    words += ["--no-guards"] * (not experiment.options.guards)
    for index, path in enumerate(rule_files):
        words += ["--load-rules", Path(shutil.copyfile(path, folder / f"rules_{index}.py")).name]
    command = shlex.join(words)

    sections = {"What goes wrong": str(outcome).split("\n"), "To see it, from this folder": [command]}
    if text and outcome.stage != "import":
        sections["To build it without tmpatch"] = [shlex.join(goal.command(_MLIR))]
    sections["Nodes"] = [onnx.printer.to_text(node).strip()[:400] for node in model.graph.node]
    sections["Rules that fired"] = list(outcome.report.counts) or ["none"]
    sections["Versions"] = _versions(goal.backend.packages)
    blocks = [
        f"{title}:\n" + "".join(f"  {printable(line)}\n" for line in lines)
        for title, lines in sections.items()
    ]
    (folder / _REPORT).write_text("\n".join(blocks), encoding="utf-8")
    return command


def _versions(further: Sequence[str]) -> list[str]:
    packages = ["tmpatch", "torch-mlir", "onnx", "onnxruntime", "numpy", *further]
    installed = {
        (dist.name or "").lower().replace("_", "-"): dist.version for dist in metadata.distributions()
    }
    lines = [f"{package} {installed.get(package, 'unknown')}" for package in packages]
    return [*lines, f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
