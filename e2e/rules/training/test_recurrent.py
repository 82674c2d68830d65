"""LSTM and GRU as onnxruntime trains them."""

from dataclasses import replace

import pytest

from e2e.harness import assert_all_match, assert_refused, make_case, single_node
from e2e.nodes import MICROSOFT, floats
from e2e.slopes import forward, slopes

X, H, C = floats(3, 2, 2), floats(1, 2, 2), floats(1, 2, 2, seed=1)
GS = {"of_all": floats(3, 1, 2, 2), "of_h": floats(1, 2, 2, seed=2), "of_c": floats(1, 2, 2, seed=3)}


def weights(gates):
    return {"w": floats(1, gates * 2, 2), "r": floats(1, gates * 2, 2, seed=1), "b": floats(1, gates * 4)}


def graph(feeds, results, gives, nodes):
    """A case that gives the forward op's `results`, and then the gradients."""
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    outputs = ", ".join(f"y{i}" for i in range(len(results) + len(gives)))
    values, doubts = zip(*gives)
    made = make_case(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", feeds, expected=[*results, *values])
    return replace(made, slack=[*(y * 0 for y in results), *doubts])


def test_lstm():
    feeds = {"x": X, **weights(4), "h": H, "c": C} | GS
    operands = (X, *weights(4).values(), None, H, C)
    results = forward("LSTM", *operands, hidden_size=2, outputs=3)
    gives = slopes("LSTM", list(GS.values()), *operands, hidden_size=2, of=(0, 1, 2, 3, 5, 6))
    nodes = """
        y0, y1, y2, cells, gates = com.microsoft.LSTMTraining<hidden_size = 2>(x, w, r, b, "", h, c)
        y3, y4, y5, y6, y7, y8 = com.microsoft.LSTMGrad<hidden_size = 2>(
            x, w, r, "", h, c, y0, cells, gates, of_all, of_h, of_c)"""
    assert_all_match([graph(feeds, results, gives, nodes)])


@pytest.mark.parametrize("linear", [0, 1])
def test_gru(linear):
    feeds = {"x": X, **weights(3), "h": H, "of_all": GS["of_all"], "of_h": GS["of_h"]}
    operands, form = (X, *weights(3).values(), None, H), {"hidden_size": 2, "linear_before_reset": linear}
    results = forward("GRU", *operands, outputs=2, **form)
    gives = slopes("GRU", [GS["of_all"], GS["of_h"]], *operands, of=(0, 1, 2, 3, 5), **form)
    spelt = f"<hidden_size = 2, linear_before_reset = {linear}>"
    nodes = f"""
        y0, y1, gates = com.microsoft.GRUTraining{spelt}(x, w, r, b, "", h)
        y2, y3, y4, y5, y6 = com.microsoft.GRUGrad{spelt}(x, w, r, b, "", h, y0, gates, of_all, of_h)"""
    assert_all_match([graph(feeds, results, gives, nodes)])


def test_what_onnxruntime_does_not_train_is_refused():
    model, _ = single_node("GRUTraining", [X, *weights(3).values()], direction="reverse", **MICROSOFT)
    assert_refused(model, "does not train it with this direction")
