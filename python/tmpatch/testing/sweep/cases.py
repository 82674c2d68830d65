"""From (seed, op, index) to a valid model, its inputs and its expected outputs."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from tmpatch.errors import describe_exception
from tmpatch.graph.arrays import to_array, type_code
from tmpatch.processes.isolate import Note, isolated
from tmpatch.rewrite.registry import all_rules, plugin_modules
from tmpatch.testing.sweep.answers import Answer, SetAside, consult, distrusted_on, restated, with_defaults
from tmpatch.testing.sweep.dice import FLOATS, HALVES
from tmpatch.testing.sweep.draw import Draw
from tmpatch.testing.sweep.gradient_cases import gradient_case
from tmpatch.testing.sweep.graph_cases import graph_case, summarise_graph
from tmpatch.testing.sweep.graph_draw import GraphDraw
from tmpatch.testing.sweep.recipes import GRAPH, Recipe, from_schema, installed, qualified, schema_versions
from tmpatch.testing.sweep.spellings import respell
from tmpatch.testing.trial import Case

if TYPE_CHECKING:
    from tmpatch.rewrite.registry import Plugin

_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
_LONGEST_VALUE = 48


@dataclass(frozen=True)
class CaseId:
    seed: int
    op: str
    index: int
    static: bool = False
    """Whether every dim of the inputs is pinned."""
    gradient: bool = False
    """Whether the case is the gradient of what the recipe draws."""

    def __str__(self) -> str:
        return f"{self.op}-{self.seed}-{self.index}"


@dataclass(frozen=True)
class Drawn:
    """`case` is None if it was set aside, and `basis` then says why; else it names the oracle."""

    id: CaseId
    summary: str
    case: Case | None
    basis: str


def recipes_for(plugins: Sequence[Plugin] = ()) -> dict[str, Recipe]:
    """The installed recipes, those in the plug-ins' files, and one from its schema for any op left over."""
    recipes = dict(installed()[0])
    for rule in set(all_rules(plugins)) - set(all_rules()):
        if schema_versions(rule.domain, rule.op)[0]:
            recipes.setdefault(qualified(rule.domain, rule.op), Recipe((rule.op,), from_schema, rule.domain))
    for module in plugin_modules(plugins):
        for item in vars(module).values():
            if isinstance(item, Recipe):
                recipes.update((qualified(item.domain, op), item) for op in item.ops)
    return dict(sorted(recipes.items()))


def draw_cases(ids: Sequence[CaseId], recipes: Mapping[str, Recipe], timeout: float) -> list[Drawn]:
    """Draw in a child process. An oracle that crashes or hangs is not asked about that case again."""
    drawn: list[Drawn] = []
    broken: dict[CaseId, dict[str, str]] = defaultdict(dict)

    def work(note: Note) -> None:
        for case_id in ids[len(drawn) :]:
            note(draw_case(case_id, recipes[case_id.op], broken[case_id], note))

    while len(drawn) < len(ids):
        ending = isolated(work, timeout=timeout)
        drawn += [note for note in ending.notes if isinstance(note, Drawn)]
        if ending.how == "returned":
            break
        case_id, cause = ids[len(drawn)], f"{ending.how}: {ending.detail}"
        if ending.notes and isinstance(oracle := ending.notes[-1], str) and oracle not in broken[case_id]:
            broken[case_id][oracle] = cause
        else:
            drawn.append(Drawn(case_id, "", None, f"invalid: drawing it {cause}"))
    return drawn


def draw_case(
    case_id: CaseId, recipe: Recipe, broken: Mapping[str, str], announce: Callable[[str], None]
) -> Drawn:
    op = case_id.op.rpartition(".")[2]
    versions, newest = schema_versions(recipe.domain, op)
    if recipe.versions:
        versions, newest = list(recipe.versions), recipe.versions[-1]
    if not versions:
        return Drawn(case_id, "", None, "invalid: onnx has no schema for it, so its recipe needs `versions`")
    seed = [case_id.seed, zlib.crc32(case_id.op.encode()), case_id.index]
    d = (GraphDraw if case_id.op == GRAPH else Draw)(seed, op, recipe.domain, versions, newest)
    if case_id.static:
        d.dims = "static"
    try:
        with np.errstate(all="ignore"):
            recipe.build(d)
    except Exception as error:
        return Drawn(case_id, "", None, f"invalid: the recipe raised {describe_exception(error)}")
    model = d.model()
    describe = summarise_graph if isinstance(d, GraphDraw) else summarise
    summary = describe(d, model)
    try:
        if isinstance(d, GraphDraw):
            case, oracle = graph_case(str(case_id), d, model, broken, announce)
        else:
            case, oracle = _op_case(str(case_id), d, model, recipe, broken, announce)
        if case_id.gradient:
            if recipe.random:
                raise SetAside("no oracle: it draws random numbers")
            distrusted = {*distrusted_on(model, d.arrays), *broken}
            case, oracle = gradient_case(case, distrusted, np.random.default_rng(seed))
    except SetAside as reason:
        return Drawn(case_id, summary, None, str(reason))
    except _INVALID as error:
        return Drawn(case_id, summary, None, "invalid: " + " ".join(str(error).split()))
    if not case_id.gradient:
        respell(model, d)
    return Drawn(case_id, describe(d, model), case, oracle)


def _op_case(
    name: str,
    d: Draw,
    model: onnx.ModelProto,
    recipe: Recipe,
    broken: Mapping[str, str],
    announce: Callable[[str], None],
) -> tuple[Case, str]:
    _infer_outputs(model)
    if d.expected is not None:
        answer = Answer(d.expected, "spec")
    else:
        shown = with_defaults(restated(model, d.restated), d.spelled_out, d.defaults)
        answer = consult(
            shown,
            d.feeds,
            widened=[*d.widened, *HALVES * recipe.widen],
            distrusted={**distrusted_on(shown, d.arrays), **broken},
            announce=announce,
        )
    expected = _declare_outputs(d, model, answer.outputs, recipe)
    # onnxruntime adds a few ops to the standard's domain, and the checker rejects those.
    if all(node.domain or onnx.defs.has(node.op_type) for node in model.graph.node):
        onnx.checker.check_model(model)
    return Case(name, model, d.feeds, expected), answer.source


def _infer_outputs(model: onnx.ModelProto) -> None:
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    known = {value.name: value.type for value in (*inferred.output, *inferred.value_info)}
    for output in model.graph.output:
        output.type.CopyFrom(known[output.name])


def _declare_outputs(
    d: Draw, model: onnx.ModelProto, outputs: list[np.ndarray], recipe: Recipe
) -> list[np.ndarray]:
    """Complete the inferred types from the answer, as an exporter does from its trace."""
    exact = d.dims == "static" and d.chance(0.4)
    operands = [d.arrays[name] for name in model.graph.node[-1].input if name in d.arrays]
    real = next((x.dtype for x in operands if x.dtype in FLOATS), None)
    expected = []
    for value, output in zip(model.graph.output, outputs, strict=True):
        declared = value.type.tensor_type
        if not declared.elem_type:
            # Where onnx infers nothing, a widened result goes back to the type of the op's data.
            if recipe.widen and d.expected is None and real is not None and output.dtype == np.float32:
                output = output.astype(real)
            declared.elem_type = type_code(output.dtype)
        dims = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
            for dim in declared.shape.dim
        ]
        if not declared.HasField("shape"):
            dims = [None] * output.ndim
        # Some of onnx's inference reads an unknown dim as 0.
        dims = [None if n == 0 and size else n for n, size in zip(dims, output.shape)] + dims[output.ndim :]
        sizes = [int(n[1:]) if isinstance(n, str) and n[1:].isdigit() and n[0] == "n" else n for n in dims]
        if len(dims) != output.ndim or any(
            isinstance(n, int) and n != m for n, m in zip(sizes, output.shape)
        ):
            raise SetAside(f"oracles disagree with shape inference: {list(output.shape)} against {dims}")
        value.type.CopyFrom(
            helper.make_tensor_type_proto(declared.elem_type, output.shape if exact else dims)
        )
        expected.append(output)
    return expected


def summarise(d: Draw, model: onnx.ModelProto) -> str:
    """One line. `?` marks a dynamic dim, `=` a constant, and `<-` the value of a small input."""
    declared = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    made = {name: f"%{i}" for i, node in enumerate(_computing(model)) for name in node.output if name}

    def operand(name: str) -> str:
        if name not in d.arrays:
            return made.get(name, "_")
        array, dims = d.arrays[name], declared.get(name)
        sizes = [
            ("" if dims is None or dims[i].HasField("dim_value") else "?") + str(n)
            for i, n in enumerate(array.shape)
        ]
        shown = array.size <= (8 if "int" in array.dtype.name and array.ndim < 2 else 4)
        value = _brief(array.tolist()) if shown else ""
        return f"{_type_name(array.dtype)}[{','.join(sizes)}]" + (
            f"={value or '..'}" if dims is None else value and f"<-{value}"
        )

    def call(node: onnx.NodeProto) -> str:
        parts = [
            *map(operand, node.input),
            *(f"{a.name}={_brief(helper.get_attribute_value(a))}" for a in node.attribute),
        ]
        present = "".join("y" if name else "_" for name in node.output)
        return f"{node.op_type}({', '.join(parts)})" + (f"->{present}" if len(present) > 1 else "")

    dims = "" if d.dims == "static" else f", {d.dims} dims"
    return f"opset {d.opset}{dims}: " + "; ".join(map(call, _computing(model)))


def _computing(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Constants that are operands are named by nothing."""
    return [node for node in model.graph.node if node.name]


def _type_name(dtype: np.dtype) -> str:
    return dtype.name.replace("float", "f").replace("uint", "u").replace("int", "i")


def _brief(value: Any) -> str:
    if isinstance(value, onnx.GraphProto):
        return "{" + " ".join(node.op_type for node in value.node) + "}"
    if isinstance(value, onnx.TensorProto):
        array = to_array(value)
        return _type_name(array.dtype) + _brief(array.ravel().tolist())
    if isinstance(value, onnx.SparseTensorProto):
        return f"{_brief(value.values)} at {_brief(value.indices)}"
    if isinstance(value, list):
        text = ",".join(map(_brief, value))
        return f"[{text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '..'}]"
    return (
        value.decode()
        if isinstance(value, bytes)
        else f"{value:.4g}"
        if isinstance(value, float)
        else str(value)
    )
