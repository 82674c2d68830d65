"""Ops that change or read a tensor's shape."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    ops = "Identity Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand DepthToSpace SpaceToDepth"
    assert_all_match(drawn(ops.split(), 2))


def test_reshapes_of_dynamic_dims():
    merge = "g (float[b,s,4,8] x) => (float[?,32] y) <int64[2] to = {-1, 32}> { y = Reshape(x, to) }"
    x, batch = floats(2, 7, 4, 8), {"dynamic": {0: ["n", 7, 4, 8]}, "constants": [1]}
    assert_all_match(
        [
            make_case(merge, {"x": x}, expected=x.reshape(14, 32)),
            case("Reshape", x, i64(0, -1), expected=x.reshape(2, -1), **batch),
            case("Reshape", x, i64(-1, 8, 1, 28), expected=x.reshape(2, 8, 1, 28), **batch),
            case("Reshape", x, i64(-1, 8), expected=x.reshape(-1, 8), **batch),
            case("Reshape", x[:0], i64(0, 224), expected=floats(0, 224), **batch),
            case("Reshape", x, i64(0, -1, 2), expected=x.reshape(2, -1, 2)),
            case("Reshape", floats(0, 3), i64(3, 0), allowzero=1, expected=floats(3, 0)),
            case("Reshape", f32([5]), i64(), expected=np.float32(5)),
        ]
    )


def test_reshapes_with_two_empty_axes():
    beside_zero = """g (float[a,b,4] x) => (float[?,?] y) <int64[1] rest = {-1}> {
        a = Shape<end=1>(x) to = Concat<axis=0>(a, rest) y = Reshape<allowzero=1>(x, to) }"""
    copied = """g (float[a,6,b] x) => (float[?,?] y) <int64[1] six = {6}> {
        a = Shape<end=1>(x) b = Shape<start=2>(x) n = Mul(b, six) to = Concat<axis=0>(a, n) y = Reshape(x, to) }"""
    assert_all_match(
        [
            make_case(beside_zero, {"x": floats(0, 0, 4)}, expected=floats(0, 4)),
            make_case(copied, {"x": floats(0, 6, 0)}, expected=floats(0, 6)),
        ]
    )


def test_axes_of_size_one():
    expand = "g (float[a,b] x, int64[2] to) => (float[c,d] y) { y = Expand(x, to) }"
    unsqueeze = "g (float[2] x) => (float[1,2,1] y) { y = Unsqueeze<axes=[0, -1]>(x) }"
    assert_all_match(
        [
            make_case(expand, {"x": f32([1, 2]), "to": i64(2, 1)}, expected=f32([1, 2], [1, 2])),
            make_case(unsqueeze, {"x": f32(1, 2)}, opset=11, expected=f32([[1], [2]])),
            case("Expand", f32([1, 2]), i64(2, 1), expected=f32([1, 2], [1, 2])),
            case("Expand", f32([1, 2]), i64(0, 1), expected=floats(0, 2)),
            case("Squeeze", f32([[1], [2]]), i64(-1), dynamic={0: [None] * 3}, expected=f32([1, 2])),
            case("Squeeze", f32([[1], [2]]), axes=[0], opset=11, expected=f32([1], [2])),
        ]
    )


def test_blocks_in_mode_crd():
    to_depth = 'g (float[1,2,2,2] x) => (float[1,8,1,1] y) { y = SpaceToDepth<blocksize=2, mode="CRD">(x) }'
    x = floats(1, 2, 2, 2)
    assert_all_match(
        [
            make_case(to_depth, {"x": x}, opset=28, expected=x.reshape(1, 8, 1, 1)),
            *(
                case("DepthToSpace", floats(1, channels, 2, 3), blocksize=2, mode="CRD")
                for channels in (4, 8, 12)
            ),
        ]
    )
