"""`tmpatch training-step`"""

from __future__ import annotations

import argparse
from pathlib import Path

from tmpatch.cli.common import add_shape_arguments
from tmpatch.cli.terminal import EXIT_OK, Printer, counted, print_json
from tmpatch.training.losses import LOSSES
from tmpatch.training.optimizers import OPTIMIZERS
from tmpatch.training.step import write_step

_SETTINGS = {
    "learning_rate": "to start from (default: 0.001)",
    "weight_decay": "default: 0, or 0.01 for adamw",
    "momentum": "for sgd (default: 0)",
    "beta1": "for adam and adamw (default: 0.9)",
    "beta2": "for adam and adamw (default: 0.999)",
    "epsilon": "for adam and adamw (default: 1e-8)",
    "max_norm": "clip the norm of all gradients to this",
}
_PASSED_ON = (
    *("loss", "optimizer", "train", "freeze", "training_mode", "prediction", "class_axis", "nesterov"),
    *("dims", "input_shapes", "data_dir", *_SETTINGS),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the forward model")
    add("-o", "--output", required=True, metavar="OUT", help="the .onnx file to write")
    add("--state", metavar="FILE", help="the .npz file for the first state (default: OUT with .state.npz)")
    add("--loss", choices=LOSSES, help="default: cross-entropy; `model` takes the output itself")
    add(
        "--prediction", metavar="OUTPUT", help="the output that the loss is of (default: the first of floats)"
    )
    add("--class-axis", type=int, metavar="AXIS", help="for cross-entropy (default: 1)")
    add("--optimizer", choices=list(OPTIMIZERS), help="default: sgd")
    for name, meaning in _SETTINGS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar="X", help=meaning)
    add("--nesterov", action="store_true", default=None, help="for sgd with a momentum")
    add(
        "--train",
        action="append",
        metavar="NAME",
        help="train only these weights; * and ? match (repeatable)",
    )
    add("--freeze", action="append", metavar="NAME", help="do not train these (repeatable)")
    add("--training-mode", action="store_true", help="turn BatchNormalization and Dropout to training mode")
    add_shape_arguments(parser)
    add("--data-dir", metavar="DIR", help="the folder of the model's external data (default: the model's)")
    add("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    state = args.state or str(Path(args.output).parent / f"{Path(args.output).stem}.state.npz")
    keywords = {name: getattr(args, name) for name in _PASSED_ON if getattr(args, name) is not None}
    step = write_step(args.model, args.output, state, **keywords)
    if args.json:
        print_json({"output": args.output, "state": state, "batch": step.batch, "weights": step.weights})
        return EXIT_OK
    out = Printer()
    rows = [[name, str(list(step.state[name].shape))] for name in step.weights]
    out.table(["trained", "shape"], rows, [None] * len(rows))
    numbers = counted(sum(step.state[name].size for name in step.weights), "number")
    out.line(
        f"{args.model}: {args.output} trains {numbers} on {', '.join(step.batch)}; its state is {state}",
        "green",
    )
    return EXIT_OK
