"""From a drawn case to one that takes a gradient through it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from tmpatch.backends.mlir.pipeline import hand_over, stock_context
from tmpatch.driver.goal import choose_goal
from tmpatch.errors import TmpatchError
from tmpatch.graph.arrays import from_array, to_array, type_code
from tmpatch.targets.backend import Call
from tmpatch.testing.compare import first_mismatch, tolerance_for
from tmpatch.testing.differences import Differences, nodes_behind
from tmpatch.testing.oracles import RUNNERS, OracleError, Runner, onnxruntime_runner
from tmpatch.testing.precise import F64, Oracle, PreciseRun, Values, is_float
from tmpatch.testing.sweep.answers import SetAside, at_oldest_opset
from tmpatch.testing.trial import TMPATCH, Case, import_case

_DOMAIN = "ai.onnx.preview.training"
_MOST_ELEMENTS = 48
"""Of each gradient, so many are judged."""
_LARGEST_DOUBT = 0.02
_LARGEST_INPUT = 30


def gradient_case(case: Case, distrusted: Collection[str], random: np.random.Generator) -> tuple[Case, str]:
    """Its outputs are the gradients of a weighted sum of the old ones, by each input of floats that has a slope."""
    assert isinstance(case.model, onnx.ModelProto) and case.feeds is not None and case.expected is not None
    model = copy.deepcopy(case.model)
    floats = [
        (value.name, y) for value, y in zip(model.graph.output, case.expected) if is_float(y) and y.size
    ]
    outputs = {name: y for name, y in floats if y.dtype == floats[0][1].dtype}
    variables = [name for name, x in case.feeds.items() if is_float(x)]
    if not outputs or not variables:
        raise SetAside("no gradient: it does not take and give floats")
    if any(x.dtype.name == "bfloat16" for x in (*outputs.values(), *map(case.feeds.__getitem__, variables))):
        raise SetAside("no gradient: ONNX's Gradient takes no bfloat16")
    try:
        oracles = _oracles_for(model, case.feeds, outputs, distrusted)
        for feeds in _tamed(case.feeds, random):
            results = _outputs(model, feeds, outputs, oracles)
            if all(np.isfinite(y.astype(F64)).all() for y in results):
                break
        else:
            raise SetAside("no gradient: its outputs are not finite")
        y = _add_weighted_sum(model, dict(zip(outputs, results)), random)
        differences = Differences(model, y, feeds, variables, oracles)
    except OracleError as error:
        raise SetAside(f"no oracle: {error}") from None

    slopes = {name: _slopes(differences, name, random) for name in variables}
    judged = {name: pair for name, pair in slopes.items() if np.isfinite(pair[1]).any()}
    judged = {name: pair for name, pair in judged.items() if pair[0].any()} or judged
    if not judged:
        raise SetAside("no oracle: finite differences are too rough here")
    _add_gradient(model, y, {name: feeds[name] for name in judged})
    narrowest = max(
        (x.dtype for x in (*feeds.values(), *results) if is_float(x)), key=lambda t: tolerance_for(t).rtol
    )
    tolerance = tolerance_for(narrowest)
    # A sum's rounding goes with its terms, so an element near 0 is judged by the largest.
    slack = [doubt + tolerance.atol * np.abs(slope).max() * 10 for slope, doubt in judged.values()]
    with np.errstate(all="ignore"):
        expected = [slope.astype(feeds[name].dtype) for name, (slope, _) in judged.items()]
    basis = f"differences in {differences.precision}" + ", of tmpatch's forward pass" * (_compiled in oracles)
    return Case(case.name, model, feeds, expected, tolerance, slack=slack), basis


def _oracles_for(
    model: onnx.ModelProto, feeds: Values, expected: Values, distrusted: Collection[str]
) -> list[Oracle]:
    """Those that give what is expected. Where only the recipe knows that, tmpatch's forward pass may."""
    usual = RUNNERS | {"onnxruntime": lambda model: onnxruntime_runner(at_oldest_opset(model))}
    choices: list[list[Oracle]] = [[usual[name] for name in usual if name not in distrusted], [_compiled]]
    for oracles in choices:
        with contextlib.suppress(OracleError):
            if not first_mismatch(_outputs(model, feeds, expected, oracles), list(expected.values())):
                return oracles
    raise SetAside("no oracle: node by node, none gives the expected outputs")


def _compiled(model: onnx.ModelProto) -> Runner:
    """On the JIT, for the shapes of its first inputs."""
    loaded: list[Call] = []

    def run(feeds: Values) -> list[np.ndarray]:
        arguments = [feeds[value.name] for value in model.graph.input]
        try:
            if not loaded:
                options = replace(TMPATCH, input_shapes={name: np.shape(x) for name, x in feeds.items()})
                module, report = import_case(model, options)
                if report.blockers:
                    raise OracleError(report.describe_blockers())
                load = choose_goal(options).reach(
                    hand_over(module, stock_context(casts=True)), lambda _: None
                )
                assert load is not None
                loaded.append(load(arguments))
            return loaded[0](arguments)
        except TmpatchError as error:
            raise OracleError(str(error)) from None

    return run


def _outputs(model: onnx.ModelProto, feeds: Values, like: Values, oracles: list[Oracle]) -> list[np.ndarray]:
    constants = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    values = PreciseRun(
        model, nodes_behind(like, model.graph.node), constants | dict(feeds), (), oracles
    ).values
    with np.errstate(all="ignore"):
        return [np.asarray(values[name]).astype(y.dtype) for name, y in like.items()]


def _tamed(feeds: Values, random: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    """Without the extremes that forward cases have. Then in the ranges that logarithms and their kin may need."""

    def tame(x: np.ndarray) -> np.ndarray:
        size = np.abs(x.astype(F64))
        is_usual = (size == 0) | ((size > 1e-3) & (size < _LARGEST_INPUT))
        return np.where(is_usual, x.astype(F64), random.standard_normal(x.shape))

    for change in (
        tame,
        lambda x: random.uniform(0.1, 0.9, x.shape),
        lambda x: random.uniform(1.1, 3, x.shape),
    ):
        yield {name: np.asarray(change(x)).astype(x.dtype) if is_float(x) else x for name, x in feeds.items()}


def _slopes(
    differences: Differences, name: str, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """And their doubts, which are infinite for the elements that are not judged."""
    shape = differences.run.values[name].shape
    values, doubts = np.zeros(shape), np.full(shape, np.inf)
    for index in random.permutation(values.size)[:_MOST_ELEMENTS]:
        slope = differences.of_element(name, index)
        values.flat[index], doubts.flat[index] = slope.value, slope.doubt
    typical = np.abs(values[doubts < np.abs(values) / 10]).max(initial=1e-2)
    is_judged = doubts <= _LARGEST_DOUBT * typical
    return np.where(is_judged, values, 0), np.where(is_judged, doubts, np.inf)


def _add_weighted_sum(model: onnx.ModelProto, outputs: Values, random: np.random.Generator) -> str:
    graph = model.graph
    for name, y in outputs.items():
        weights = np.asarray(random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape)).astype(
            y.dtype
        )
        graph.initializer.append(from_array(weights, f"{name}/weights"))
        graph.node.append(helper.make_node("Mul", [name, f"{name}/weights"], [f"{name}/weighted"]))
    if len(outputs) == 1:
        return str(graph.node[-1].output[0])
    graph.node.extend(
        helper.make_node("ReduceSum", [f"{n}/weighted"], [f"{n}/sum"], keepdims=0) for n in outputs
    )
    graph.node.append(helper.make_node("Sum", [f"{name}/sum" for name in outputs], ["weighted/sum"]))
    return "weighted/sum"


def _add_gradient(model: onnx.ModelProto, y: str, variables: Values) -> None:
    graph, names = model.graph, [f"{name}/gradient" for name in variables]
    graph.node.append(
        helper.make_node("Gradient", list(variables), names, domain=_DOMAIN, xs=list(variables), y=y)
    )
    graph.value_info.extend(graph.output)
    del graph.output[:]
    for name, x in zip(names, variables.values()):
        graph.output.append(helper.make_tensor_value_info(name, type_code(x.dtype), [None] * x.ndim))
    if all(entry.domain != _DOMAIN for entry in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
