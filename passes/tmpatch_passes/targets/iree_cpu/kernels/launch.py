"""Asks for a call of a kernel, and defines it as an executable the first time."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tmpatch import Dim, DType, Size, Tensor, ops
from tmpatch.targets import Value, define, placeholder_results, record, scope
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Int,
    element_type,
    emit,
    index_value,
)
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine

DISPATCH = "dispatch"
"""Its arguments are the kernel's name, the number of groups, and the kernel's inputs."""

MOST_WORDS = 64
"""IREE's runtime passes a kernel no more words of constants than this, and says so only when it loads the file."""


@dataclass(frozen=True)
class Fixed:
    """A value that is built into the kernel."""

    value: Any


@dataclass(frozen=True, eq=False)
class Result:
    """A new tensor, every element of which the kernel writes."""

    shape: Sequence[Size]
    dtype: DType


class TooManyArguments(Exception):
    """The caller must fuse less."""


def launch(kernel: Callable[..., None], groups: Size, *arguments: Any, **fixed: Any) -> list[Tensor]:
    """Run `kernel(group, *arguments, **fixed)` for each group below `groups`, in any order and on any thread.

    The kernel gets a Buffer for a Tensor or a Result, an Int for a size, and a scalar for a float, also inside
    tuples. All else is built in, so that kernels are one where only those differ. Returns the results.
    """
    passed: list[Any] = []

    def note(x: Any) -> str:
        passed.append(x)
        return parameter_type(x) + (f" {x.dtype.storage}" if isinstance(x, Tensor | Result) else "")

    form = _mapped(arguments, note)
    if sum(2 if parameter_type(x) in ("index", _BINDING) else 1 for x in passed) > MOST_WORDS:
        raise TooManyArguments
    digest = hashlib.sha256(repr((form, sorted(fixed.items()), machine())).encode()).hexdigest()
    name = f"{kernel.__name__}_{digest[:10]}"
    define(name, lambda: _executable(name, kernel, arguments, fixed))
    types = [(x.shape, x.dtype) for x in passed if isinstance(x, Result)]
    inputs = [x for x in passed if not isinstance(x, Result)]
    return placeholder_results(DISPATCH, name, groups, *inputs, types=types)


_BINDING = "!stream.binding"


def parameter_type(x: Tensor | Result | Size | float) -> str:
    if isinstance(x, Tensor | Result):
        return _BINDING
    return "f32" if isinstance(x, float) else "i32" if isinstance(x, int) and abs(x) < 1 << 31 else "index"


def _mapped(x: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(x, tuple | list):
        items = [_mapped(each, change) for each in x]
        return type(x)(*items) if hasattr(x, "_fields") else tuple(items)
    if isinstance(x, Fixed):
        return x.value
    is_passed = isinstance(x, Tensor | Result | Dim | float | int) and not isinstance(x, bool)
    return change(x) if is_passed else x


def _executable(name: str, kernel: Callable[..., None], arguments: Any, fixed: dict[str, Any]) -> None:
    inputs: list[Value] = []
    results: list[Value] = []

    def received(x: Any) -> Any:
        value = Value(parameter_type(x))
        (results if isinstance(x, Result) else inputs).append(value)
        if isinstance(x, Tensor | Result):
            dtype = x.dtype.storage
            type = f"memref<?x{element_type(ops.I8 if dtype is ops.BOOL else dtype)}>"
            return Buffer(
                emit("stream.binding.subspan", [value, index_value(0), index_value(1 << 47)], type), dtype
            )
        if isinstance(x, float):
            return value
        return Int(value if value.type == "index" else emit("arith.index_cast", [value], "index"))

    symbol = {"sym_name": f'"{name}"'}
    with scope() as executable:
        with scope() as counts:
            counts.arguments = [Value("index")]
            record("stream.return", [counts.arguments[0], index_value(1), index_value(1)])
        record(
            "stream.executable.export", attributes={**symbol, "function_ref": f"@{name}"}, regions=[counts]
        )
        with scope() as module:
            with scope() as body:
                group = Int(emit("stream.dispatch.workgroup.id", [], "index", dimension="0 : index"))
                kernel(group, *_mapped(arguments, received), **fixed)
                record("func.return")
            body.arguments = inputs + results
            type = f"({', '.join(value.type for value in body.arguments)}) -> ()"
            record("func.func", attributes={**symbol, "function_type": type}, regions=[body])
        record("builtin.module", regions=[module])
        record("stream.executable.end")
    record("stream.executable", attributes={**symbol, "sym_visibility": '"private"'}, regions=[executable])
