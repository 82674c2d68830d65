"""The ops that onnxruntime runs in place, whose new values come back as further outputs."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import contrib, floats
from e2e.values import f32, i64

TRUE = np.array([True])
WEIGHTS, GRADIENTS, FIRST, ROOTS = ([floats(2, 3, seed=seed), floats(2, seed=seed)] for seed in range(4))


def test_a_buffer_is_added_to_or_overwritten():
    model = """g (float[2] buffer, float[2] g, bool[1] reset) => (bool[1] done) {
        done = com.microsoft.InPlaceAccumulatorV2(buffer, g, reset)
    }"""
    feeds = {"buffer": f32(1, 2), "g": f32(10, 20)}
    assert_all_match(
        [
            make_case(model, feeds | {"reset": ~TRUE}, expected=[TRUE, f32(11, 22)]),
            make_case(model, feeds | {"reset": TRUE}, expected=[TRUE, f32(10, 20)]),
            contrib("InPlaceAccumulator", *feeds.values(), expected=f32(11, 22)),
            contrib("ZeroGradient", f32(1, 2), TRUE, expected=f32(0, 0)),
            contrib("ReduceAllL2", f32(1, 2), f32([2, 4]), expected=np.float32(5)),
        ]
    )


def test_sgd_and_clipping_on_weights_of_several_ranks():
    model = """g (float[1] rate, seq(float[]) params, seq(float[]) gradients) => (bool[1] done) {
        clipped = com.microsoft.InplaceClipGradNorm<max_norm = 0.25>(gradients)
        done = com.microsoft.SGDOptimizerV2(rate, params, clipped)
    }"""
    norm = np.sqrt(sum((g * g).sum() for g in GRADIENTS))
    new = [w - g / norm * np.float32(0.125) for w, g in zip(WEIGHTS, GRADIENTS)]
    feeds = {"rate": f32(0.5), "params": WEIGHTS, "gradients": GRADIENTS}
    assert_all_match([make_case(model, feeds, expected=[TRUE, new])])


def test_adamw_in_both_modes():
    second = [root * root for root in ROOTS]
    feeds = {"rate": f32(0.5), "step": i64(2), "w": WEIGHTS, "g": GRADIENTS, "m": FIRST, "v": second}
    ms = [m * 0.5 + g * 0.5 for m, g in zip(FIRST, GRADIENTS)]
    vs = [v * 0.75 + g * g * 0.25 for v, g in zip(second, GRADIENTS)]
    size, root = 0.5 / (1 - 0.5**2), (1 - 0.75**2) ** 0.5
    modes = [
        lambda w, m, v: w * 0.875 - size * m / (np.sqrt(v) / root + 0.125),
        lambda w, m, v: (w - size * root * m / (np.sqrt(v) + 0.125)) * 0.875,
    ]
    sequences = ", ".join(f"seq(float[]) {name}" for name in "wgmv")
    assert_all_match(
        make_case(
            f"""adamw (float[1] rate, int64[1] step, {sequences}) => (bool[1] done) {{
                done = com.microsoft.AdamWOptimizer<adam_mode = {mode}, alpha = 0.5, beta = 0.75, epsilon = 0.125,
                    weight_decay = 0.25>(rate, step, w, g, m, v)
            }}""",
            feeds,
            expected=[TRUE, list(map(update, WEIGHTS, ms, vs)), ms, vs],
        )
        for mode, update in enumerate(modes)
    )
