"""RNN, GRU and LSTM."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import assert_all_match, assert_refused, make_case, single_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DYNAMIC = {0: ["steps", "batch", 2], 4: ["batch"]}


def recurrent(op, *, steps=4, lengths=None, full=True, dtype=np.float32, layout=None, **options):
    """A batch of 3, with 2 features and 5 hidden units. A `full` node has biases, first states and peepholes."""
    random = np.random.default_rng(0)
    ways, width = 1 + (options.get("direction") == "bidirectional"), 5 * GATES[op]

    def tensor(*shape):
        return random.uniform(-1, 1, shape).astype(dtype)

    state = [3, ways, 5] if layout else [ways, 3, 5]
    inputs = [
        tensor(3, steps, 2) if layout else tensor(steps, 3, 2),
        tensor(ways, width, 2),
        tensor(ways, width, 5),
    ]
    if full:
        inputs += [tensor(ways, 2 * width), lengths and np.int32(lengths), tensor(*state)]
        inputs += [tensor(*state), tensor(ways, 15)] * (op == "LSTM")
    return single_node(op, inputs, outputs=2 + (op == "LSTM"), hidden_size=5, layout=layout, **options)


@pytest.mark.parametrize("op", GATES)
def test_directions_and_lengths(op):
    assert_all_match(
        [
            recurrent(op, full=False, opset=7),
            recurrent(op, steps=32, direction="bidirectional", lengths=[32, 17, 16]),
            recurrent(op, direction="reverse", lengths=[4, 1, 2], clip=0.4),
            recurrent(op, direction="bidirectional", lengths=[2, 0, 4], dynamic=DYNAMIC),
            recurrent(op, direction="bidirectional", dynamic=True, opset=22),
        ]
    )


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_transpose(op):
    first, feeds = recurrent(op, direction="bidirectional", lengths=[2, 3, 4], layout=1)
    swapped = {
        name: x.swapaxes(0, 1).copy() if name in ("x0", "x5", "x6") else x for name, x in feeds.items()
    }
    y, *last = make_case(recurrent(op, direction="bidirectional", lengths=[2, 3, 4])[0], swapped).expected
    expected = [np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in last)]
    assert_all_match([make_case(first, feeds, expected=expected)])


def test_options():
    assert_all_match(
        [
            recurrent("GRU", linear_before_reset=1, direction="bidirectional"),
            recurrent(
                "GRU", activations=["HardSigmoid", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]
            ),
            recurrent("LSTM", input_forget=1),
            recurrent("LSTM", activations=["Sigmoid", "LeakyRelu", "Elu"], activation_alpha=[0.25, 0.5]),
            recurrent("RNN", activations=["Relu"]),
        ]
    )


@pytest.mark.parametrize("op", GATES)
def test_first_opset_means_the_same(op):
    model, feeds = recurrent(op, opset=1, output_sequence=1)
    assert_all_match([make_case(model, feeds, expected=make_case(*recurrent(op)).expected)])


def test_iree_agrees():
    pytest.importorskip("iree.compiler")
    cases = [recurrent("LSTM", direction="bidirectional", lengths=[2, 1, 4], dynamic=DYNAMIC)]
    assert_all_match([*cases, recurrent("GRU", steps=20)], to="iree")


@pytest.mark.parametrize("to", [None, "iree"])
def test_a_dynamic_length_of_several_pages(to):
    lengths = (1, 32, 70) if to is None else (70,)
    cases = [recurrent("GRU", steps=n, direction="bidirectional", dynamic=DYNAMIC) for n in lengths]
    assert_all_match(cases, to=to)


def test_iree_takes_a_first_state_that_is_filled_to_a_dynamic_batch():
    pytest.importorskip("iree.compiler")
    model = """g (float[T,N,2] x, float[1,64,2] w, float[1,64,16] r) => (float[T,1,N,16] y)
        <int64[1] one = {1}, int64[1] width = {16}> {
        batch = Shape<start=1, end=2>(x)
        shape = Concat<axis=0>(one, batch, width)
        zeros = ConstantOfShape(shape)
        y = LSTM<hidden_size=16>(x, w, r, , , zeros, zeros) }"""
    assert_all_match([make_case(model, dims={"T": 3, "N": 2})], to="iree")


def test_ir_does_not_grow_with_the_sequence():
    short, long = (str(tmpatch.import_onnx(recurrent("LSTM", steps=n)[0])) for n in (10, 1000))
    assert short.count("torch.aten") == long.count("torch.aten")


def test_refusals():
    assert_refused(recurrent("RNN", activations=["Gelu"])[0], "no activation")
    assert_refused(recurrent("LSTM", activations=["Tanh"])[0], "needs 3 activations")
