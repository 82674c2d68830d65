"""Group norm, as PyTorch and PaddlePaddle export it: an instance norm whose channels are the groups.

reshape(InstanceNorm(reshape(x, [batch, groups, -1]), 1, 0), x.shape) · scale + bias
"""

from __future__ import annotations

from tmpatch import Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import is_per_channel, only_if


def _group_norm(
    x: Term, grouping: Term, shape: Term, ones: Term, zeros: Term, scale: Term, bias: Term
) -> Term:
    groups = match.InstanceNormalization(match.Reshape(x, grouping), ones, zeros)
    return match.Reshape(groups, shape) * scale + bias


@pattern(_group_norm, flag="fuse-group-norm", optional=True)
def fuse_group_norm(
    x: Tensor, ones: Tensor, zeros: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, matched: Match
) -> Tensor:
    """GroupNormalization, from InstanceNormalization between two Reshapes"""
    batch, groups = matched["InstanceNormalization"].inputs[0].shape[:2]
    only_if(x.rank > 2 and matched["Reshape"].results[0].shape == x.shape, "the shape is not restored")
    only_if(
        isinstance(groups, int) and groups and batch == x.shape[0] and x.shape[1] % groups == 0,
        "the groups are not of channels",
    )
    only_if(
        ones.is_constant and zeros.is_constant and (ones.numpy() == 1).all() and not zeros.numpy().any(),
        "the groups have a scale or a bias",
    )
    only_if(
        is_per_channel(scale, x) and is_per_channel(bias, x), "the scale or the bias is not for each channel"
    )
    return ops.onnx(
        "GroupNormalization", x, scale.reshape([-1]), bias.reshape([-1]), epsilon=epsilon, num_groups=groups
    )
