"""The padding that IREE gets wrong."""

from __future__ import annotations

from tmpatch_passes.targets.iree.target import iree


@iree.fails(
    "Pad",
    "IREE fails on stock's reflection where the batch is dynamic, and otherwise runs it more slowly",
    witness="""(float[n1,2,3,4] x) => (float[n1,2,5,7] y) <int64[8] p = {0, 0, 1, 2, 0, 0, 1, 1}>
        { y = Pad<mode="reflect">(x, p) }""",
    rule="pad",
)
def pad(*, mode: str) -> bool:
    return mode == "reflect"
