"""How fast tmpatch's StableHLO runs under XLA, beside stock's. Needs the `xla` extra."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import onnx

from benchmarks import networks
from benchmarks.measure import HEADER, paired, seconds
from benchmarks.run_time import inputs_for, onnxruntime_session
from tmpatch import TmpatchError
from tmpatch.backends.mlir.pipeline import hand_over, stock_context
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.testing.compare import Tolerance, first_mismatch
from tmpatch.testing.trial import import_case

_OURS = Options(to="stablehlo:runner=xla")
_PAIRS = 41


def under_xla(model: onnx.ModelProto, options: Options) -> Callable[[], float]:
    """Times one call. Stock's IR is cleared of other dialects too, or XLA would not take it."""
    feeds = inputs_for(model)
    inputs, module = (
        list(feeds.values()),
        hand_over(import_case(model, options)[0], stock_context(casts=True)),
    )
    call = choose_goal(options).reach(module, lambda _: None)(inputs)
    expected = onnxruntime_session(model).run(None, feeds)
    if mismatch := first_mismatch(call(inputs), expected, Tolerance(1e-3, 1e-3)):
        raise TmpatchError(f"wrong under XLA: {mismatch}")
    return lambda: seconds(lambda: call(inputs)) * 1000


def main() -> None:
    model = networks.mobilenet()
    ours, stock = under_xla(model, _OURS), under_xla(model, replace(_OURS, stock=True))
    print(HEADER, paired("MobileNetV2 under XLA", "stock", ours, stock, _PAIRS, "ms").row(), sep="\n")


if __name__ == "__main__":
    main()
