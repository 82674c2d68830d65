"""A compiled model behind the methods of onnxruntime's `InferenceSession`."""

from __future__ import annotations

import copy
import os
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tmpatch.backends.iree.model import CompiledModel, is_vmfb
from tmpatch.driver.options import Options
from tmpatch.errors import ModelWarning, TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.interface import Value

if TYPE_CHECKING:
    from tmpatch.importer import Source

_PROVIDER = "CPUExecutionProvider"


class Session:
    """Runs a .vmfb from `tmpatch.compile`, or an ONNX model, which it compiles with the `keywords` first.

    `threads` work on each call; by default, one for each core. Calls from several threads take turns.
    `params` is the archive of weights, if that is not where `compile` put it.
    Of onnxruntime's `sess_options` only `intra_op_num_threads` counts, and every provider means the CPU.
    """

    def __init__(
        self,
        model_or_vmfb: Source,
        threads: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        sess_options: Any = None,
        params: StrPath | None = None,
        **keywords: Any,
    ) -> None:
        source = bytes(model_or_vmfb) if isinstance(model_or_vmfb, bytearray | memoryview) else model_or_vmfb
        self._threads = _thread_count(sess_options if threads is None else threads)
        self._keywords = keywords
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"tmpatch runs on the CPU, and ignores {', '.join(others)}", stacklevel=2)
        if is_vmfb(source):
            if keywords:
                raise TmpatchError(f"the model is compiled already, so `{min(keywords)}` cannot apply")
            self._model = CompiledModel(source, self._threads, params)
        else:
            if params:
                raise TmpatchError("`params` goes with a compiled model")
            self._model = self._compile(source)
        self._defaults = set() if is_vmfb(source) else {value.name for value in self._model.metadata.defaults}
        self._source = source if self._defaults else b""
        self._variants: dict[frozenset[str], CompiledModel] = {}
        self._compiling = threading.Lock()

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any] | None = None,
        run_options: Any = None,
        *,
        input_feed: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. Raises `InvalidInput` or `RunError`, and stays usable.

        `input_feed` is onnxruntime's name for `feeds`. Its `run_options` have no effect.
        """
        feeds = (input_feed or {}) if feeds is None else feeds
        overridden = frozenset(self._defaults.intersection(feeds) if isinstance(feeds, Mapping) else ())
        return (self._variant(overridden) if overridden else self._model).run(output_names, feeds)

    def get_inputs(self) -> list[Value]:
        return _copies(self._model.metadata.inputs)

    def get_outputs(self) -> list[Value]:
        return _copies(self._model.metadata.outputs)

    def get_overridable_initializers(self) -> list[Value]:
        """Inputs with a default. The first call that feeds some of them compiles the model again."""
        return _copies(self._model.metadata.defaults if self._defaults else [])

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def _variant(self, overridden: frozenset[str]) -> CompiledModel:
        from tmpatch.importer.files_read import without_initializers

        with self._compiling:
            if overridden not in self._variants:
                given = self._keywords.get("options") or Options()
                data_dir = self._keywords.get("data_dir", given.data_dir)
                model = without_initializers(self._source, overridden, data_dir)
                self._variants[overridden] = self._compile(model)
            return self._variants[overridden]

    def _compile(self, source: Source) -> CompiledModel:
        from tmpatch.driver.rewrite import warm_up
        from tmpatch.ship.compile import compile

        warm_up(Options())
        # The files are mapped, so they outlive their names.
        with tempfile.TemporaryDirectory(prefix="tmpatch-", ignore_cleanup_errors=True) as folder:
            result = compile(source, os.path.join(folder, "model.vmfb"), **self._keywords)
            for line in result.warnings:
                warnings.warn(line, ModelWarning, stacklevel=3)
            return CompiledModel(result.output, self._threads)


def _thread_count(given: Any) -> int | None:
    """onnxruntime's second argument is its `SessionOptions`, in which 0 means the default."""
    count = getattr(given, "intra_op_num_threads", given)
    if count is not None and (not isinstance(count, Integral) or int(count) < 0):
        raise TmpatchError(f"`threads` must be a count, not {count!r}")
    return int(count) if count else None


def _copies(values: list[Value]) -> list[Value]:
    """Callers write sizes into a `shape`, which must not change what `run` accepts."""
    return copy.deepcopy(values)
