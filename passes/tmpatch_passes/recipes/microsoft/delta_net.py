"""GatedDeltaNet."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB


@recipe("GatedDeltaNet", widen=False, **CONTRIB)
def gated_delta_net(d: Draw) -> None:
    """The state is float32 whatever the other types are."""
    floats, (batch, steps, key_heads, group, width, v_width) = Floats(d), d.integers(6, 1, 3)
    tokens, count, is_packed = d.pick([batch, steps], [batch * steps]), key_heads * group, d.chance(0.3)
    rule = d.pick("linear", "gated", "delta", "gated_delta", "gated_delta")
    gate = d.pick(None, "softplus", "qwen", "sigmoid") if "gated" in rule else None
    each = d.pick([], [], [width])
    parts = [floats(*tokens, *shape) for shape in ([key_heads, width], [key_heads, width], [count, v_width])]
    state = d.values([batch, count, v_width, width], np.float32, -1, 1)
    d.results(
        *(
            [np.concatenate([x.reshape([*tokens, -1]) for x in parts], -1), None, None]
            if is_packed
            else parts
        ),
        None,
        floats(*tokens, count, *each, high=0) if "gated" in rule else None,
        floats(*tokens, count, low=0) if "delta" in rule else None,
        state if is_packed or len(tokens) == 1 else d.maybe(state),
        *(d.values(shape, np.float32, -1, 1) for shape in ([count], [count, *d.pick([], each)]) if gate),
        outputs=2,
        update_rule=d.maybe(rule) if rule == "gated_delta" else rule,
        gate_activation=gate,
        gate_lower_bound=d.maybe(-2.0),
        beta_activation=d.pick(None, "sigmoid"),
        qk_l2_norm=d.flag(),
        scale=d.maybe(0.4),
    )
