"""An ONNX model behind a `Session`. Weights are compiled in, so each set of them that is fed needs a build."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from typing import Any

import onnx

from tmpatch.backends.iree.model import CompiledModel
from tmpatch.driver.options import Options
from tmpatch.errors import ModelWarning, TmpatchError
from tmpatch.importer import Source
from tmpatch.importer.files_read import whole_model
from tmpatch.importer.protos import open_model
from tmpatch.ship.cache import open_compiled
from tmpatch.ship.session_options import added_initializers, overridden_dims


class Variants:
    def __init__(
        self, source: Source, session_options: Any, keywords: dict[str, Any], threads: int | None, cache: bool
    ) -> None:
        self._keywords, self._threads, self._cache = keywords, threads, cache
        if session_options:
            source = self._with_options(source, session_options)
        self.plain = self._compile(source)
        self._defaults = frozenset(value.name for value in self.plain.metadata.defaults)
        # A copy, since the caller's files and protos may change.
        self._model = whole_model(source, self._option("data_dir")) if self._defaults else b""
        self._built: dict[frozenset[str], CompiledModel] = {}
        self._compiling = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiling": None, "_keywords": self._keywords if self._defaults else {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiling=threading.Lock())

    def taking(self, feeds: Mapping[str, Any]) -> CompiledModel:
        if not self._defaults or not isinstance(feeds, Mapping) or self._defaults.isdisjoint(feeds):
            return self.plain
        fed = self._defaults.intersection(feeds)
        with self._compiling:
            if fed not in self._built:
                self._built[fed] = self._compile(whole_model(self._model, None, without=fed))
            return self._built[fed]

    def _option(self, name: str) -> Any:
        return self._keywords.get(name, getattr(self._keywords.get("options") or Options(), name))

    def _with_options(self, source: Source, options: Any) -> Source:
        graph = open_model(source, self._option("data_dir"))[0].graph
        if dims := overridden_dims(options, graph):
            self._keywords = self._keywords | {"dims": dims | dict(self._option("dims") or {})}
        added = added_initializers(options, {each.name: each.data_type for each in graph.initializer})
        if not added:
            return source
        model = whole_model(source, self._option("data_dir"))
        for tensor in [each for each in model.graph.initializer if each.name in added]:
            given = onnx.numpy_helper.from_array(added[tensor.name], tensor.name)
            if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
                raise TmpatchError(
                    f"the added initializer {tensor.name!r} has another type or shape than the model's"
                )
            tensor.CopyFrom(given)
        return model

    def _compile(self, source: Source) -> CompiledModel:
        model, lines = open_compiled(source, self._keywords, self._threads, self._cache)
        for line in lines:
            warnings.warn(line, ModelWarning, stacklevel=5)
        return model
