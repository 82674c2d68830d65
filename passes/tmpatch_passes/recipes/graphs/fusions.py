"""Steps that patterns match, or nearly do. `layers.py` has attention, and a convolution's norms."""

from __future__ import annotations

from tmpatch.testing import GraphDraw, Value
from tmpatch_passes.recipes.graphs.growth import step, width
from tmpatch_passes.recipes.graphs.sizes import any_axis
from tmpatch_passes.recipes.patterns import Exporter, activation, normalization


@step(2, ranks=(1, 5), keeps_shape=True)
def decomposed_activation(d: GraphDraw, x: Value) -> Value:
    return activation(Exporter(d), x)


@step(2, ranks=(2, 4), keeps_shape=True)
def decomposed_norm(d: GraphDraw, x: Value) -> Value:
    return normalization(Exporter(d), x, [-1], [width(d, x)])


@step(0.5, ranks=(1, 5), keeps_shape=True)
def log_of_softmax(d: GraphDraw, x: Value) -> Value:
    return d.apply("Log", Exporter(d)("Softmax", x, axis=any_axis(d, x)))
