"""`tmpatch write-weights`"""

from __future__ import annotations

import argparse
import sys

from tmpatch.cli.terminal import EXIT_OK, Printer
from tmpatch.training.weights import write_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the forward model that the training step was made from")
    add("state", metavar="STATE", help="an .npz file of the step's state")
    add("-o", "--output", required=True, metavar="OUT", help="the .onnx file to write")
    add("--data-dir", metavar="DIR", help="the folder of the model's external data (default: the model's)")


def run(args: argparse.Namespace) -> int:
    write_weights(args.model, args.state, args.output, data_dir=args.data_dir)
    Printer(sys.stderr).line(
        f"{args.model}: written to {args.output}, with the weights of {args.state}", "green"
    )
    return EXIT_OK
