"""A compiled model behind the methods of onnxruntime's `InferenceSession`."""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

from tmpatch.backends.iree.metadata import ModelMetadata
from tmpatch.backends.iree.model import CompiledModel, is_vmfb
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.interface import Value
from tmpatch.ship.binding import IOBinding, OrtValue
from tmpatch.ship.session_options import added_initializers, is_session_options, thread_count

if TYPE_CHECKING:
    from tmpatch.importer import Source
    from tmpatch.ship.variants import Variants

_PROVIDER = "CPUExecutionProvider"
# They steer onnxruntime's own machinery, and change no answer.
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


class Session:
    """Runs a .vmfb from `tmpatch.compile`, or an ONNX model, which it compiles with the `keywords` first.

    `threads` work on each call; by default, one for each core. Calls from several threads take turns.
    `params` is the archive of weights, if that is not where `compile` put it.
    With `cache` off, an ONNX model is compiled anew, and the result is not kept.
    """

    def __init__(
        self,
        model_or_vmfb: Source | None = None,
        threads: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        path_or_bytes: Source | None = None,
        sess_options: Any = None,
        params: StrPath | None = None,
        cache: bool = True,
        **keywords: Any,
    ) -> None:
        given = path_or_bytes if model_or_vmfb is None else model_or_vmfb
        if given is None:
            raise TypeError("Session needs a model")
        source = bytes(given) if isinstance(given, bytearray | memoryview) else given
        keywords = {name: value for name, value in keywords.items() if name not in _IGNORED_KEYWORDS}
        self._options = next(filter(is_session_options, (sess_options, threads)), None)
        self._threads = thread_count(sess_options if threads is None else threads)
        self._variants: Variants | None = None
        self.set_providers(providers)
        if is_vmfb(source):
            if keywords:
                raise TmpatchError(f"the model is compiled already, so `{min(keywords)}` cannot apply")
            self._model = CompiledModel(source, self._threads, params)
            if self._options and (
                added := added_initializers(self._options, self._model.metadata.initializers)
            ):
                raise TmpatchError(
                    f"the initializer {min(added)!r} was compiled in; to replace it, open the ONNX model"
                )
        elif params:
            raise TmpatchError("`params` goes with a compiled model")
        else:
            self._variants = _variants_of(source, self._options, keywords, self._threads, cache)
            self._model = self._variants.plain

    def __getstate__(self) -> dict[str, Any]:
        """onnxruntime's options cannot be pickled, and have had their effect."""
        return vars(self) | {"_options": None}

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
        return (self._variants.taking(feeds) if self._variants else self._model).run(output_names, feeds)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where the error is empty on success."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding.run_on(self.run)

    # These give copies: callers write sizes into a `shape`, which must not change what `run` accepts.

    def get_inputs(self) -> list[Value]:
        return copy.deepcopy(self._model.metadata.inputs)

    def get_outputs(self) -> list[Value]:
        return copy.deepcopy(self._model.metadata.outputs)

    def get_overridable_initializers(self) -> list[Value]:
        """Inputs with a default. The first call that feeds some of them compiles the model again."""
        return copy.deepcopy(self._model.metadata.defaults if self._variants else [])

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model.metadata.model)

    def get_session_options(self) -> Any:
        if self._options is None:
            import onnxruntime

            self._options = onnxruntime.SessionOptions()
            self._options.intra_op_num_threads = self._threads or 0
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"tmpatch runs on the CPU, and ignores {', '.join(others)}", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is one provider, so nothing to fall back to."""

    enable_fallback = disable_fallback


def replace_onnxruntime(**keywords: Any) -> AbstractContextManager[Any]:
    """From now on `onnxruntime.InferenceSession` opens a `Session`, with these keywords.

    Call it before importing the library that opens one. As a `with` block, it lasts until the block ends.
    """
    import onnxruntime

    class InferenceSession(Session):
        def __init__(self, *arguments: Any, **own: Any) -> None:
            super().__init__(*arguments, **(keywords | own))

        def __reduce__(self) -> tuple[Any, ...]:
            return object.__new__, (Session,), self.__getstate__()

    undo = ExitStack()
    undo.callback(setattr, onnxruntime, "InferenceSession", onnxruntime.InferenceSession)
    onnxruntime.InferenceSession = InferenceSession
    return undo


def _variants_of(source: Source, *arguments: Any) -> Variants:
    try:
        from tmpatch.ship.variants import Variants
    except ModuleNotFoundError as error:
        raise TmpatchError(
            f"this is no compiled file, and to compile it needs {error.name}; install tmpatch with its `iree` extra"
        ) from None
    return Variants(source, *arguments)
