"""Cases whose answers are finite differences of a forward op on the oracles."""

from dataclasses import replace

import numpy as np
from onnx import helper

from e2e.harness import as_model, single_node
from e2e.nodes import case, contrib
from tmpatch.testing.differences import Differences
from tmpatch.testing.oracles import expected_outputs

TRAINING = "ai.onnx.preview.training"


def forward(op, *inputs, **options):
    return expected_outputs(*single_node(op, inputs, **options))[0]


def slopes(op, gs, *inputs, of=(0,), **options):
    """For the inputs at the positions `of`, each gradient with its doubt. `gs` are those of the op's results."""
    model, feeds = single_node(op, inputs, outputs=len(gs), **options)
    for i, g in enumerate(gs):
        feeds[f"g{i}"] = g
        model.graph.node.append(helper.make_node("Mul", [f"y{i}", f"g{i}"], [f"product{i}"]))
        model.graph.node.append(helper.make_node("ReduceSum", [f"product{i}"], [f"sum{i}"], keepdims=0))
    model.graph.node.append(helper.make_node("Sum", [f"sum{i}" for i in range(len(gs))], ["total"]))
    return slopes_of(model, "total", feeds, [f"x{position}" for position in of])


def slopes_of(model, y, feeds, names):
    differences, found = Differences(model, y, feeds, names), []
    for name in names:
        each = [differences.of_element(name, index) for index in range(feeds[name].size)]
        values, doubts = np.reshape([(s.value, s.doubt) for s in each], (*feeds[name].shape, 2)).T
        assert doubts.max() < 0.02 * np.abs(values).max(), f"the slopes by {name} are unclear"
        found.append((values.T.astype(feeds[name].dtype), doubts.T))
    return found


def backward(op, *inputs, gives, standard=False, **options):
    """A case of one of onnxruntime-training's ops, which `gives` these `slopes`."""
    values, doubts = map(list, zip(*gives))
    made = (case if standard else contrib)(op, *inputs, expected=values, outputs=len(values), **options)
    return replace(made, slack=doubts)


def with_gradient(text, xs, y="y", opset=None):
    """The model, with the gradients of `y` by the inputs `xs` for its only outputs."""
    model = as_model(text, opset)
    graph, names = model.graph, [f"d_{name}" for name in xs]
    zs = [value.name for value in graph.input if value.name not in xs]
    graph.node.append(
        helper.make_node("Gradient", [*xs, *zs], names, domain=TRAINING, xs=xs, zs=zs or None, y=y)
    )
    types = {value.name: value.type for value in graph.input}
    del graph.output[:]
    graph.output.extend(helper.make_value_info(name, types[x]) for name, x in zip(names, xs))
    if all(entry.domain != TRAINING for entry in model.opset_import):
        model.opset_import.add(domain=TRAINING, version=1)
    return model
