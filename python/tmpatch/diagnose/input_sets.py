"""Made-up inputs at several sizes, each found by asking the oracle what the model accepts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.importer.pinning import dim_name
from tmpatch.importer.types import innermost
from tmpatch.testing.inputs import DEFAULT_DIM, IMAGE_SIDE, runtime_inputs, seeded_inputs
from tmpatch.testing.oracles import OracleError

Sizes = dict[str, int]
_Change = Callable[[Sizes], Sizes]

_MOST_TRIES = 40
_MOST_ELEMENTS = 1 << 24
_UNEVEN = (3, 5, 4, 7, 6)
_PAST_A_VECTOR = 16
_HEAD_SIZES = (64, 128, 256, 96, 80)
_LONG = (16, 64, 224, 512, 4096, 16000)


@dataclass(frozen=True)
class _FreeDim:
    """A dynamic dim, where it first occurs. One without a name is called after its input and axis."""

    name: str
    input: str
    axis: int
    is_named: bool
    is_image_side: bool
    is_batch: bool


@dataclass(frozen=True)
class InputSet:
    label: str
    """The sizes that were chosen, or where the inputs came from."""
    feeds: Feeds
    expected: list[np.ndarray]


@dataclass(frozen=True)
class Styles:
    is_brief: bool
    growth: int = 0
    """What is added to each dim but the batch."""


THOROUGH = Styles(is_brief=False)
"""The usual sizes, sizes of 1, and sizes that all differ."""
BRIEF = Styles(is_brief=True)
"""The usual sizes, and one item with axes that are longer than a vector."""
BRIEF_AND_LARGER = Styles(is_brief=True, growth=IMAGE_SIDE)


def made_up_sets(
    model: onnx.ModelProto, seed: int, run: Callable[[Feeds], list[np.ndarray]], styles: Styles = THOROUGH
) -> Iterator[InputSet]:
    """One for each style, as far as the oracle's `run` accepts it."""
    dims = _free_dims(model)
    tried: list[Sizes] = []
    adjust: _Change | None = None
    errors: list[str] = []
    for style in _styles(dims, styles.is_brief):
        grown = {dim.name: style[dim.name] + styles.growth * (not dim.is_batch) for dim in dims}
        for change in _adjustments(dims, adjust):
            if len(tried) >= _MOST_TRIES and not adjust:
                break
            sizes = change(grown)
            shapes = _shapes(model, sizes)
            if sizes in tried or (tried and max(map(math.prod, shapes.values())) > _MOST_ELEMENTS):
                continue
            label = ", ".join(f"{name}={size}" for name, size in sizes.items())
            feeds = seeded_inputs(model, seed=seed, input_shapes=shapes)
            tried.append(sizes)
            try:
                expected = run(feeds)
            except OracleError as error:
                errors.append(f"{error}\nThe inputs were made up{label and ', with ' + label}")
                continue
            adjust = change
            yield InputSet(label, feeds, expected)
            break
        if adjust is None:
            others = f"; {len(errors) - 1} other choices of sizes failed too" * (len(errors) > 1)
            raise OracleError(f"{errors[0]}{others}. Size them with --dim, or give --inputs.")


def _free_dims(model: onnx.ModelProto) -> list[_FreeDim]:
    found: dict[str, _FreeDim] = {}
    for value in runtime_inputs(model):
        dims = innermost(value.type).tensor_type.shape.dim
        is_image = len(dims) >= 4 and not any(map(_is_static, dims[-2:]))
        for axis, dim in enumerate(dims):
            for name in () if _is_static(dim) else _terms(dim, value.name, axis):
                if not name.isdecimal():
                    kinds = bool(dim_name(dim)), is_image and axis >= 2, axis == 0 and len(dims) > 1
                    found.setdefault(name, _FreeDim(name, value.name, axis, *kinds))
    return list(found.values())


def _is_static(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _terms(dim: onnx.TensorShapeProto.Dimension, input: str, axis: int) -> list[str]:
    """Exporters name the length of a cached mask `past + new`."""
    return [term.strip() for term in dim_name(dim).split("+")] if dim_name(dim) else [f"{input}[{axis}]"]


def _shapes(model: onnx.ModelProto, sizes: Mapping[str, int]) -> dict[str, list[int]]:
    def size(dim: onnx.TensorShapeProto.Dimension, input: str, axis: int) -> int:
        if _is_static(dim):
            return dim.dim_value
        return sum(int(term) if term.isdecimal() else sizes[term] for term in _terms(dim, input, axis))

    return {
        value.name: [
            size(dim, value.name, axis)
            for axis, dim in enumerate(innermost(value.type).tensor_type.shape.dim)
        ]
        for value in runtime_inputs(model)
        if innermost(value.type).tensor_type.HasField("shape")
    }


def _styles(dims: list[_FreeDim], brief: bool) -> list[Sizes]:
    """Dims without a name get one size for each axis, since those of two inputs mostly have to agree."""
    named = [dim.name for dim in dims if dim.is_named]

    def uneven(dim: _FreeDim) -> int:
        if dim.is_image_side:
            return IMAGE_SIDE * (1 + dim.axis % 2)
        return _UNEVEN[(named.index(dim.name) if dim.is_named else dim.axis) % len(_UNEVEN)]

    usual, ones = (
        {d.name: IMAGE_SIDE if d.is_image_side else size for d in dims} for size in (DEFAULT_DIM, 1)
    )
    if brief:
        long = {d.name: 1 if d.is_batch else uneven(d) + _PAST_A_VECTOR * (not d.is_image_side) for d in dims}
        return [usual, long, *_first_calls(dims, long)] if dims else [usual]
    unlike = {dim.name: uneven(dim) for dim in dims}
    return [usual, ones, unlike, *_first_calls(dims, unlike)] if dims else [usual]


def _first_calls(dims: list[_FreeDim], sizes: Sizes) -> list[Sizes]:
    """A decoder with an empty cache. A made-up cache magnifies rounding so much that a fault can hide in it."""
    pasts = [dim.name for dim in dims if dim.is_named and dim.name.lower().startswith("past")]
    return [sizes | dict.fromkeys(pasts, 0)] if pasts else []


def _adjustments(dims: list[_FreeDim], known: _Change | None) -> Iterator[_Change]:
    """Ways to make sizes fit a model, the likeliest first. A `known` one has worked before."""
    batches = [dim.name for dim in dims if dim.axis == 0]
    lengths = [dim for dim in dims if dim.axis]

    def summed(total: str, a: str, b: str) -> _Change:
        return lambda sizes: sizes | {total: sizes[a] + sizes[b]}

    def with_sizes(change: _Change, names: list[str], size: int) -> _Change:
        return lambda sizes: change(sizes | dict.fromkeys(names, size))

    def with_one_batch(change: _Change) -> _Change:
        return with_sizes(change, batches, 1)

    def with_equal(change: _Change) -> _Change:
        return with_sizes(change, [dim.name for dim in dims if not dim.is_image_side], _UNEVEN[0])

    def long(chosen: list[_FreeDim], size: int) -> _Change:
        return with_sizes(dict, [dim.name for dim in chosen], size)

    def sums() -> Iterator[_Change]:
        for total in [*lengths, *(dim for dim in dims if not dim.axis)]:
            others = [dim.name for dim in [*lengths, *dims] if dim is not total]
            if others:
                yield summed(total.name, others[0], others[:2][-1])

    if known:
        yield from (known, with_one_batch(known), with_equal(known))
        return
    masks = [dim.name for dim in lengths if "mask" in dim.input.lower()]
    caches = [dim.name for dim in lengths if any(word in dim.input.lower() for word in ("past", "cache"))]
    tokens = [dim.name for dim in lengths if dim.name not in (*masks, *caches)]
    # A decoder's mask spans its cache and its new tokens. Some run without that, on nonsense.
    likely = [summed(*names) for names in itertools.product(masks[:2], caches[:1], tokens[:2])]
    # A cache's last axis may be declared dynamic, though the weights fix it.
    heads = [dim.name for dim in lengths if dim.name in caches[1:] and dim.axis == 3]
    likely += [with_sizes(change, heads, size) for change in likely[:1] for size in _HEAD_SIZES if heads]
    for change in (*likely, lambda sizes: sizes):
        yield from (change, with_one_batch(change))
    yield from (long(lengths or dims, size) for size in _LONG)
    # A signal is long, and the state beside it is not.
    yield from (long(lengths[:1], size) for size in _LONG if lengths[1:])
    yield from sums()
