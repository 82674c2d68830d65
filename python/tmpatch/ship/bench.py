"""Timing a compiled model beside onnxruntime."""

from __future__ import annotations

import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.backends.iree.model import CompiledModel
from tmpatch.backends.mlir.pipeline import one_line
from tmpatch.diagnose.compiled_file import pinned_shapes
from tmpatch.diagnose.experiment import choose_inputs, load_sized
from tmpatch.driver.options import LOWERING, Options, gather
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.interface import Crossing
from tmpatch.importer import sniff
from tmpatch.importer.walk import all_nodes
from tmpatch.private_apis import onnxruntime_session
from tmpatch.ship.compile import compile
from tmpatch.ship.profile import SCHEDULE_FLAGS, KernelTime, NodeTime, call_times, kernel_times, node_times

if TYPE_CHECKING:
    from tmpatch.importer import Source

_LEAST_PAIRS = 5
_PROFILED_RUNS = 5


@dataclass(frozen=True)
class BenchResult:
    model: str
    threads: int
    input_shapes: dict[str, tuple[int, ...]]
    pairs: int
    seconds: float
    """The median of one call through `Session`."""
    onnxruntime_seconds: float
    ratio: float
    """The median, over the pairs, of our time divided by onnxruntime's."""
    nodes: tuple[NodeTime, ...]
    """The slowest first."""
    flags: tuple[str, ...]
    note: str = ""
    """Why there are no `nodes`, if IREE's profiler failed."""
    warnings: tuple[str, ...] = ()
    kernels: tuple[KernelTime, ...] = ()
    """The slowest first."""


def bench(
    model: Source,
    inputs: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    threads: int = 1,
    seconds: float = 3.0,
    seed: int = 0,
    keep_dynamic: bool = False,
    vmfb: StrPath | None = None,
    flags: str | Sequence[str] = (),
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> BenchResult:
    """Call the compiled model and onnxruntime in turn, for about `seconds`. The other keywords are `compile`'s.

    `inputs`, `seed` and `keep_dynamic` are as in `verify`. `vmfb` is a file from `compile` to time.
    """
    if threads < 1:
        raise TmpatchError(f"`threads` must be at least 1, not {threads}")
    chosen = gather(options, {name: keywords.pop(name) for name in LOWERING if name in keywords})
    given = shlex.split(flags) if isinstance(flags, str) else list(flags)

    def work(folder: Path, say: Progress) -> BenchResult:
        say("loading")
        pinned = pinned_shapes(vmfb) if vmfb else {}
        sized = replace(chosen, input_shapes={**pinned, **(chosen.input_shapes or {})})
        loaded, _, compiled_with = load_sized(model, sized, inputs, keep_dynamic)
        if vmfb:
            compiled_with = replace(chosen, dims=None, input_shapes=pinned)
        feeds, _ = choose_inputs(loaded, inputs, seed)
        # Only the user's own file may be over protobuf's 2 GiB.
        is_plain = isinstance(model, str | os.PathLike) and sniff(model) == "onnx"
        is_plain = is_plain and not (chosen.constants or chosen.data_dir)
        peer = _onnxruntime(label(model) if is_plain else loaded.SerializeToString(), threads, feeds)
        build = partial(compile, model, flags=given, progress=say, options=compiled_with, **keywords)
        program = os.fspath(vmfb or folder / "model.vmfb")
        built = None if vmfb else build(output=program)
        session = CompiledModel(program, threads)
        interface = session.metadata.interface
        say("timing")
        pairs = _time_pairs(lambda: session.run(None, feeds), peer, seconds)
        ours, theirs = map(statistics.median, zip(*pairs))
        ratio = statistics.median(a / b for a, b in pairs)
        say("profiling")
        kernels: tuple[KernelTime, ...] = ()
        try:
            arguments = Crossing(interface).arguments([feeds[value.name] for value in interface.inputs])
            calls = call_times(program, session, arguments, _PROFILED_RUNS, folder)
            schedule = build(
                output=folder / "schedule.mlir", flags=[*(built.flags if built else given), *SCHEDULE_FLAGS]
            )
            ops = {node.name: node.op_type for node in all_nodes(loaded.graph.node)}
            kernels, note = kernel_times(calls, Path(schedule.output).read_text(errors="replace"), ops), ""
        except TmpatchError as error:
            note = str(error)
        shapes = {name: (len(x),) if isinstance(x, list) else np.shape(x) for name, x in feeds.items()}
        return BenchResult(
            label(model),
            threads,
            shapes,
            len(pairs),
            ours,
            theirs,
            ratio,
            node_times(kernels),
            built.flags if built else (),
            note,
            built.warnings if built else (),
            kernels,
        )

    with tempfile.TemporaryDirectory(prefix="tmpatch-") as folder:
        return supervised(lambda say: work(Path(folder), say), f"timing {label(model)}", progress)


def _onnxruntime(model: str | bytes, threads: int, feeds: Mapping[str, np.ndarray]) -> Callable[[], object]:
    """With its optimiser on, as users run it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # Its threads would otherwise spin on through our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime_session()(model, options, providers=["CPUExecutionProvider"])
        session.run(None, feeds)
    except Exception as error:  # Its errors share no base.
        raise TmpatchError(
            f"onnxruntime cannot run the model on these inputs (see --dim and --inputs): {one_line(str(error))}"
        ) from None
    return lambda: session.run(None, feeds)


def _time_pairs(
    ours: Callable[[], object], theirs: Callable[[], object], seconds: float
) -> list[tuple[float, float]]:
    """Taking turns spreads the machine's noise over both."""
    ours()
    pairs: list[tuple[float, float]] = []
    end = time.perf_counter() + seconds
    while len(pairs) < _LEAST_PAIRS or time.perf_counter() < end:
        pairs.append((_timed(ours), _timed(theirs)))
    return pairs


def _timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
