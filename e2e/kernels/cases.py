"""Small graphs that reach each kernel, at sizes round its tile. They are joined into one model, to compile once.

An input whose name begins with w is a weight. A named dim is dynamic, and is drawn anew for each call.
"""

import itertools

import numpy as np
import onnx

from e2e.harness import as_model

# Tiles have 1 to 8 rows, and 4 to 64 columns. Groups take up to 512 pixels, 768 rows or 16,384 elements.
AROUND_TILES = (1, 2, 3, 5, 6, 7, 8, 9, 15, 16, 17, 23, 25, 31, 33, 47, 49, 63, 64, 65)
DIMS = {
    "N": (0, 1, 1, 2, 3),
    "B": (1, 2, 5, 6, 7, 13),
    "M": (0, *AROUND_TILES, 131, 133, 769),
    "K": (0, *AROUND_TILES, 257),
    "C": (0, *AROUND_TILES, 129),
    "S": (*AROUND_TILES, 131, 133),
    "T": (*AROUND_TILES, 129),
    "H": (5, 6, 7, 8, 9, 13, 17),
    "W": (5, 7, 8, 9, 12, 15, 16, 17, 33),
    "P": (1, 2, 3, 4, 5),
    "L": (9, 15, 16, 17, 511, 513, 1030),
}
_WIDTHS = (1, 15, 17, 48, 63, 65)


def graph(inputs, body, constants="", results="y"):
    return f"g ({inputs}) => ({results}) <{constants}> {{ {body} }}".replace("<>", "")


def conv(x, w, attributes="", op="Conv", weights="w"):
    return graph(f"float[{x}] x, float[{w}] {weights}", f"y = {op}<{attributes}>(x, {weights})")


def recurrent(op, gates, hidden, ways, attributes="", extra="", operands="", shape="H,B,5"):
    weights = f"float[{ways},{gates * hidden},5] w, float[{ways},{gates * hidden},{hidden}] wr"
    results = "y, h, c" if op == "LSTM" else "y, h"
    return graph(
        f"float[{shape}] x, {weights}, float[{ways},{2 * gates * hidden}] wb{extra}",
        f"{results} = {op}<hidden_size={hidden}{attributes}>(x, w, wr, wb{operands})",
        results=results,
    )


def attention(depth, mask):
    return graph(
        f"float[2,2,S,{depth}] q, float[2,2,{depth},T] k, float[2,2,T,{depth}] v, float[{mask}] m",
        "s = MatMul(q, k) t = Mul(s, scale) u = Add(t, m) p = Softmax(u) y = MatMul(p, v)",
        "float scale = {0.25}",
    )


def in_blocks(columns, bits, level):
    return graph(
        f"float[S,64] x, uint8[{columns},2,{4 * bits}] w, float[{2 * columns}] ws",
        f"y = com.microsoft.MatMulNBits<K=64, N={columns}, bits={bits}, block_size=32, accuracy_level={level}>"
        "(x, w, ws)",
    )


_PADDED = "pads=[1,1,1,1]"

# Where an input holds NaN or an infinity, onnxruntime's answer is the one that IEEE 754 gives.
WITH_SPECIAL_VALUES = [
    *(graph(f"float[M,19] x, float[19,{n}] w, float[{n}] wb", "y = Gemm(x, w, wb)") for n in _WIDTHS),
    graph("float[M,K] a, float[K,C] b", "y = MatMul(a, b)"),
    graph("float[2,T,S] a, float[2,128,T] b", 'y = Einsum<equation="bts,bct->bsc">(a, b)'),
    *(conv("N,3,H,W", f"{n},3,3,3", _PADDED) for n in (15, 17, 65)),
    conv("N,5,H,W", "17,5,2,3", "strides=[2,3], dilations=[3,2], pads=[2,0,1,3]"),
    conv("N,6,H,W", "10,3,3,3", "group=2"),
    conv("N,7,L", "17,7,5", "pads=[4,1], dilations=[2]"),
    conv("N,5,H,W", "5,3,2,2", "strides=[2,2]", "ConvTranspose"),
    *(conv("N,17,H,W", f"{n},17,3,3", _PADDED) for n in (15, 65)),  # Winograd's
    conv("N,16,P,W", "64,16,3,3", "pads=[2,0,1,2]"),
    *(conv(f"N,{n},H,W", f"{n},1,3,3", f"group={n}, {_PADDED}") for n in (15, 16, 17)),
    conv("N,17,H,W", "17,1,5,5", "group=17, strides=[2,2], pads=[2,2,2,2]"),
    conv("N,5,H,W", "15,1,3,3", f"group=5, {_PADDED}"),
    conv("N,17,H,W", "17,1,4,4", f"group=17, strides=[2,2], {_PADDED}", "ConvTranspose"),
    conv("N,3,P,H,W", "17,3,3,2,3", "strides=[2,1,1], pads=[1,0,1,1,0,1]"),
    conv("N,17,L", "17,1,3", "group=17, dilations=[3], pads=[7,0]"),
    graph("float[N,17,H,W] x", "y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0]>(x)"),
    graph("float[B,17,H,W] x", "y = GlobalAveragePool(x)"),
    graph("float[M,C] a, float[C] b", "s = Add(a, b) e = Erf(s) t = Tanh(a) y = Mul(e, t)"),
    graph("float[M,C] a, float[M,K] b", "y = Concat<axis=1>(a, b)"),
    graph("float[N,M,C] x", "y = Transpose<perm=[0,2,1]>(x)"),
    graph("float[P,S,3,H] x", "y = Transpose<perm=[3,0,2,1]>(x)"),
    *(graph("float[2,M,C] x", "y = ReduceSum(x, axes)", f"int64[1] axes = {{{axis}}}") for axis in (1, 2)),
    # Of whole numbers, since onnxruntime's own long sum rounds too much to compare with.
    graph("float[L,L] x", "t = Mul(x, steps) r = Round(t) y = ReduceSum(r)", "float steps = {8}"),
    graph("float[P,7717,17] x", "y = ReduceMean(x, axes)", "int64[1] axes = {1}"),  # in parts
]
FINITE = [
    conv("N,17,H,W", "15,17,3,3", _PADDED, weights="v"),
    conv("N,5,H,W", "128,5,3,3", "strides=[2,1]", weights="v"),
    *(
        graph("float[B,17,H,W] x", f"y = MaxPool<{how}>(x)")
        for how in (f"kernel_shape=[3,3], {_PADDED}", "kernel_shape=[2,2], strides=[2,2]")
    ),
    graph("float[B,5,H,W] x", 'y = Resize<mode="linear">(x, , scales)', "float[4] scales = {1, 1, 2, 1.5}"),
    graph("float[M,T] x", "y = Softmax(x)"),
    graph("float[S,T] x, float[T] g", "y = LayerNormalization(x, g)"),
    graph("float[S,T] x", "y = ReduceMax(x)"),
    *(
        graph(
            f"float[{shape}] x",
            f"t = Mul(x, steps) r = Round(t) y, i = TopK<{how}>(r, k)",  # with ties
            f"float steps = {{40}}, int64[1] k = {{{k}}}",
            "y, i",
        )
        for shape, how, k in (("B,L", "axis=1", 9), ("131,B", "axis=0, largest=0", 17))
    ),
    graph(
        "int32[S,T] a",
        "b = Mul(a, a) c = Add(b, one) d = Mul(a, big) y = Div(d, c)",
        "int32 one = {1}, int32 big = {999}",
    ),
    attention(15, "2,1,1,T"),
    attention(65, "S,T"),
    *(
        graph(f"uint8[S,19] x, int8[19,{n}] w", "y = MatMulInteger(x, w, z)", "uint8 z = {131}")
        for n in (15, 65)
    ),
    graph(
        "uint8[B,5,H,W] x, uint8[17,5,3,3] w", f"y = ConvInteger<{_PADDED}>(x, w, z, z)", "uint8 z = {131}"
    ),
    graph(
        "uint8[B,17,H,W] x, uint8[17,1,3,3] w",
        f"y = ConvInteger<group=17, {_PADDED}>(x, w, z, z)",
        "uint8 z = {9}",
    ),
    in_blocks(15, 4, 0),
    in_blocks(65, 4, 4),
    in_blocks(17, 8, 0),
    graph(
        "float[1,H,32] q, float[1,H,16] k, float[1,H,16] v, float[1,1,T,16] old_k, float[1,1,T,16] old_v",
        "new = Shape<start=1, end=2>(q) old = Shape<start=2, end=3>(old_k) all = Add(new, old) "
        "count = Cast<to=6>(all) total = Squeeze(count) last = Sub(count, one) "
        "y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
        "(q, k, v, old_k, old_v, last, total)",
        "int32 one = {1}",
        "y, keys, values",
    ),
    recurrent("RNN", 1, 1, 1, ', direction="reverse"'),
    recurrent("GRU", 3, 15, 2, ', direction="bidirectional"'),
    recurrent("GRU", 3, 17, 1, ", linear_before_reset=1", ", float[1,B,17] h0", ", , h0"),
    recurrent(
        "LSTM",
        4,
        17,
        2,
        ', direction="bidirectional"',
        ", int32[B] n, float[2,B,17] h0, float[2,B,17] c0",
        ", n, h0, c0",
    ),
]


def joined_model():
    """Each graph's names begin with its number. Those of the graphs that take special values begin with s."""
    whole, rng = as_model("g () => () {}", {"": 21, "com.microsoft": 1}), np.random.default_rng(0)
    numbered = [*zip(itertools.repeat("s"), WITH_SPECIAL_VALUES), *zip(itertools.repeat("f"), FINITE)]
    for number, (kind, text) in enumerate(numbered):
        part = onnx.compose.add_prefix_graph(as_model(text).graph, f"{kind}{number}_")
        for value in part.input:
            if "_w" in value.name:
                whole.graph.initializer.append(
                    onnx.numpy_helper.from_array(_drawn(value, {}, rng), value.name)
                )
            else:
                for dim in value.type.tensor_type.shape.dim:
                    if dim.dim_param:
                        dim.dim_param += str(number)
                whole.graph.input.append(value)
        for field in ("node", "initializer", "output"):
            getattr(whole.graph, field).extend(getattr(part, field))
    return whole


def feeds(model, seed):
    """With every other seed, a few elements are NaN, infinite or huge."""
    rng, dims = np.random.default_rng(seed), {}
    arrays = {value.name: _drawn(value, dims, rng) for value in model.graph.input}
    for name, x in arrays.items():
        if seed % 2 and name.startswith("s") and x.size:
            x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf, 1e12], 2)
    return arrays


def _drawn(value, dims, rng):
    type = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
    shape = [
        dims.setdefault(dim.dim_param, rng.choice(DIMS[dim.dim_param[0]])) if dim.dim_param else dim.dim_value
        for dim in type.shape.dim
    ]
    if dtype.kind == "f":
        return rng.uniform(-0.5, 0.5, shape).astype(dtype)
    if dtype == np.int8:  # Without VNNI, onnxruntime saturates on larger ones.
        return rng.integers(-64, 64, shape, dtype)
    return rng.integers(0, 256 if dtype == np.uint8 else min(DIMS["H"]) + 1, shape, dtype)
