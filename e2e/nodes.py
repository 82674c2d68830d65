"""Short spellings for cases of one node."""

import zlib

import numpy as np

from e2e.harness import make_case, single_node
from tmpatch.testing.sweep.cases import CaseId, draw_cases, recipes_for
from tmpatch.testing.trial import import_case

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def floats(*shape, seed=0, dtype=np.float32):
    """Values in [-1, 1) that depend only on the arguments."""
    generator = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    return generator.uniform(-1, 1, shape).astype(dtype)


def case(op, *inputs, expected=None, oracle="auto", **options):
    """The options are those of `single_node`."""
    return make_case(*single_node(op, inputs, **options), expected=expected, oracle=oracle)


def contrib(op, *inputs, **options):
    return case(op, *inputs, **MICROSOFT, **options)


def drawn(ops, count):
    """The sweep's first cases of each op, which must each have an answer at least once."""
    ids = [CaseId(1, op, index) for op in ops for index in range(count)]
    answered = [each for each in draw_cases(ids, recipes_for(), timeout=60) if each.case]
    assert {each.id.op for each in answered} == set(ops)
    return [each.case for each in answered]


def op_count(model):
    module, report = import_case(model)
    assert not report.blockers, report.describe_blockers()
    return str(module).count(" = torch.")
