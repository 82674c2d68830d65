"""Classification losses."""

from __future__ import annotations

from tmpatch.testing import Draw, recipe


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d: Draw) -> None:
    shape, dtype = d.shape(2, empty=False), d.dtype()
    classes = shape[1]
    target = d.values([shape[0], *shape[2:]], d.dtype(1), 0, classes - 1)
    ignored = d.pick(None, None, -1, -100, classes - 1, classes + 2)
    if ignored is not None:
        target = d.sprinkle(target, [ignored])
    d.results(
        d.values(shape, dtype),
        target,
        d.maybe(d.values([classes], dtype, 0.5, 2)),
        outputs=[True, d.op == "SoftmaxCrossEntropyLoss" and d.chance()],
        ignore_index=ignored,
        reduction=d.pick(None, "none", "sum", "mean"),
    )
