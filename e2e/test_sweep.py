"""A short, seeded sweep over every op."""

import pytest

from tmpatch.testing.sweep.cases import recipes_for
from tmpatch.testing.sweep.runner import sweep

SHARDS = 4


@pytest.mark.parametrize("shard", range(1, SHARDS + 1))
def test_every_op_is_right(shard):
    result = sweep(cases=len(recipes_for()), seed=0, shard=(shard, SHARDS), stock=False, timeout=60)
    lines = [f"{c.status} {c.op} #{c.index} {c.summary}: {c.detail}" for c in result.failures]
    assert not lines, "\n".join(lines)
    assert result.total.tmpatch["right"] > 0.95 * len(result.cases)


def test_whole_graphs_are_right_at_every_size():
    result = sweep(graphs=True, cases=16, seed=0, stock=False, full_pipeline=True, timeout=60)
    assert [f"{c.status} #{c.index} {c.summary}: {c.detail}" for c in result.failures] == []
    assert result.total.tmpatch["right"] >= 15
