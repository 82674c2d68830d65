"""What a rule's numeric tests need. Every compile and run is in a child process.

A `model` is a ModelProto or ONNX text. Text without a `<...>` header takes `opset=`: a version of the
default domain, or a dict of versions by domain. `to` is a target or its name: the rules serve it,
and the model goes through its back end. IREE's targets go through `compile` and `Session`, and must need no fallback.
Without a target, `iree`'s IR is lowered to linalg and runs on the JIT.
"""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import warm_up
from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.processes.isolate import isolated
from tmpatch.ship.trials import run_sessions
from tmpatch.testing.batch import run_trials
from tmpatch.testing.inputs import seeded_inputs
from tmpatch.testing.oracles import expected_outputs
from tmpatch.testing.trial import DEFAULT_TIMEOUT, Case, import_case, run_trial

DEFAULT_OPSET = 21


def as_model(model, opset=None):
    if isinstance(model, onnx.ModelProto):
        return model
    if not model.lstrip().startswith("<"):
        opsets = {"": DEFAULT_OPSET} | (opset if isinstance(opset, dict) else {"": opset or DEFAULT_OPSET})
        for domain in ("com.microsoft", "ai.onnx.ml"):
            if f"{domain}." in model:
                opsets.setdefault(domain, 1)
        imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
        model = f"<ir_version: {_ir_version(opsets)}, opset_import: [{imports}]>\n{model}"
    return onnx.parser.parse_model(model)


def single_node(
    op, inputs, *, opset=DEFAULT_OPSET, domain="", outputs=1, constants=(), dynamic=False, **attributes
):
    """A model of one node, and its feeds.

    `inputs` are arrays, with None for an absent one; `constants` are the positions to make initializers.
    `opset` is the version of `domain`. `dynamic` makes every dim of the fed inputs unknown, or is a dict
    from position to a shape such as `["batch", 3, None]`. `outputs` is a count, or a list of names with ""
    for an absent one; their types are left to inference.
    """
    names = ["" if array is None else f"x{position}" for position, array in enumerate(inputs)]
    results = [f"y{position}" for position in range(outputs)] if isinstance(outputs, int) else list(outputs)
    declared, initializers, feeds = [], [], {}
    for position, (name, array) in enumerate(zip(names, inputs)):
        if not name:
            continue
        array = np.asarray(array)
        if position in constants:
            initializers.append(numpy_helper.from_array(array, name))
            continue
        if isinstance(dynamic, dict):
            shape = dynamic.get(position, array.shape)
        else:
            shape = [None] * array.ndim if dynamic else array.shape
        declared.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
        feeds[name] = array
    attributes = {
        k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()
    }
    node = helper.make_node(op, names, results, name=op, domain=domain, **attributes)
    untyped = [onnx.ValueInfoProto(name=name) for name in results if name]
    opsets = {"": DEFAULT_OPSET, domain: opset}
    model = helper.make_model(
        helper.make_graph([node], "main", declared, untyped, initializers),
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        ir_version=_ir_version(opsets),
    )
    return onnx.shape_inference.infer_shapes(model), feeds


def make_case(
    model, feeds=None, *, expected=None, oracle="auto", dims=None, opset=None, tolerance=None, name=""
):
    """A case for `assert_all_match`; the arguments are those of `assert_matches`."""
    model = as_model(model, opset)
    if feeds is None:
        feeds = seeded_inputs(model, dims=dims)
    if expected is None:
        expected, _ = expected_outputs(model, feeds, oracle)
    elif isinstance(expected, np.ndarray | np.generic):
        expected = [expected]
    return Case(
        name or "+".join(node.op_type for node in model.graph.node[:4]), model, feeds, expected, tolerance
    )


def assert_matches(
    model,
    feeds=None,
    *,
    expected=None,
    oracle="auto",
    to=None,
    dims=None,
    rules=(),
    opset=None,
    tolerance=None,
):
    """Lower through tmpatch, run, and compare every output. Returns the trial's `Outcome`.

    Without `feeds` the inputs are seeded, and `dims` gives the sizes of named dims, which stay dynamic in
    the IR. Without `expected` the `oracle` decides: "onnxruntime", "reference", or "auto" for the first of
    those that can run the model.
    """
    case = make_case(
        model, feeds, expected=expected, oracle=oracle, dims=dims, opset=opset, tolerance=tolerance
    )
    ((_, outcome),) = _trials([case], to, rules)
    assert outcome.status == "right" and not outcome.detail, f"{outcome} {outcome.detail}\n{outcome.report}"
    return outcome


def assert_all_match(cases, *, to=None, rules=()):
    """`assert_matches` for many, far faster. Each is a `make_case`, or a (model, feeds) pair."""
    cases = [case if isinstance(case, Case) else make_case(*case) for case in cases]
    assert cases, "no cases"
    failures = [
        f"case {cases.index(case)} ({case.name}): {outcome.status} at {outcome.stage}: {outcome.detail}"
        for case, outcome in _trials(cases, to, rules)
        if outcome.status != "right" or outcome.detail
    ]
    assert not failures, "\n".join([f"{len(failures)} of {len(cases)} cases went wrong:", *failures])


def assert_stock_goes_wrong(model, feeds=None, *, to=None, **case_arguments):
    """Stock alone fails on the model, or gives a wrong number."""
    outcome = run_trial(make_case(model, feeds, **case_arguments), Options(stock=True, to=to))
    assert not outcome.ok, "stock gets this model right"
    return outcome


def assert_left_to_stock(model, *, to=None, opset=None, rules=()):
    """No rule rewrites or blocks any node."""
    report = _rewrite(as_model(model, opset), rules, to).result("rewriting")
    assert not report.rewrites and not report.blockers, str(report)


def assert_refused(model, match, *, to=None, opset=None, rules=()):
    """tmpatch refuses the model on purpose, in words that the regular expression `match` finds."""
    ending = _rewrite(as_model(model, opset), rules, to)
    if isinstance(ending.error, Unsupported | InvalidModel):
        message = str(ending.error)
    else:
        report = ending.result("rewriting")
        assert report.blockers, f"the model was accepted:\n{report}"
        message = report.describe_blockers()
        assert all(blocker.kind != "rule-error" for blocker in report.blockers), message
    assert re.search(match, message), f"{match!r} is not in: {message}"


def import_and_rewrite(model, **options):
    """The module and its report, in this process. Blockers are not raised."""
    return import_case(model, Options(**options))


def _trials(cases, to, rules):
    run = run_sessions if to in ("iree", "iree-cpu") else run_trials
    return run(cases, Options(rules=rules, to=to, full_pipeline=True))


def _rewrite(model, rules, to):
    options = Options(rules=rules, to=to)
    warm_up(options)
    return isolated(lambda _: import_case(model, options)[1], timeout=DEFAULT_TIMEOUT)


def _ir_version(opsets):
    """The oldest that suits the opset, since onnxruntime lags behind onnx; 4 lets constants not be inputs."""
    return max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opsets[""])], ignore_unknown=True))
