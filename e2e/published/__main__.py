"""Download or export published models, run each against onnxruntime, and print a Markdown table."""

from __future__ import annotations

import argparse
import functools
import re
import sys
from pathlib import Path

from e2e.published.catalog import MODELS, Model
from e2e.published.trial import Verdict, try_model
from tmpatch.processes.isolate import isolated

_COLUMNS = ("Model", "Stock", "With tmpatch", "Input shapes", "Largest error")
_LONGEST_CELL = 200
_SECONDS_TO_FETCH = 3600


def main() -> int:
    options = _parse_arguments()
    options.cache.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|", flush=True)
    rows = [_try_and_print(MODELS[name], options) for name in options.names or MODELS]
    return 0 if all(rows) else 1


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m e2e.published", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MODELS)}")
    cache = Path.home() / ".cache" / "tmpatch" / "published"
    parser.add_argument("--cache", type=Path, default=cache, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--to", choices=("iree-cpu", "iree"), default="iree-cpu", help="compile's target")
    parser.add_argument("--no-stock", action="store_true", help="do not try stock alone")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(MODELS)}")
    return options


def _try_and_print(model: Model, options: argparse.Namespace) -> bool:
    """Whether tmpatch gets the model right."""

    def attempt(path: Path, who: str) -> Verdict:
        return try_model(
            model, path, None if who == "stock" else options.to, functools.partial(_say, model, who)
        )

    _say(model, "fetching")
    # In a child, since PyTorch starts threads, and every trial is forked from here.
    fetched = isolated(lambda _: model.file(options.cache), timeout=_SECONDS_TO_FETCH)
    if fetched.value is None:
        stock, ours = None, Verdict(f"not fetched: {fetched.detail}")
    else:
        stock = None if options.no_stock else attempt(fetched.value, "stock")
        ours = attempt(fetched.value, "tmpatch")
    shapes = ", ".join("x".join(map(str, sizes.values())) for sizes in model.sizes)
    error = "" if ours.error is None else f"{ours.error:.1e} in values up to {ours.scale:.3g}"
    cells = (model.name, _outcome(stock), _outcome(ours), f"{' x '.join(model.sizes[0])}: {shapes}", error)
    print(f"| {' | '.join(cells)} |", flush=True)
    return not ours.fault


def _outcome(verdict: Verdict | None) -> str:
    if verdict is None:
        return "not tried"
    fault = verdict.fault.partition(" that was explicitly marked illegal")[0]
    if op := re.search(r'name = "(onnx\.\w+)"', verdict.fault):
        fault = fault.replace("operation 'torch.operator'", op[1])
    return " ".join(fault.split())[:_LONGEST_CELL].replace("|", "\\|") or "right"


def _say(model: Model, *words: str) -> None:
    print(f"{model.name}:", *words, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
