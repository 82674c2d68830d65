"""Seeded operands for the tests of quantised ops."""

import ml_dtypes
import numpy as np

from e2e.harness import make_case, single_node

U8, I8 = np.uint8, np.int8


class Operands:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def codes(self, dtype, *shape):
        info = ml_dtypes.iinfo(dtype)
        return np.asarray(self.rng.integers(info.min, info.max, shape, endpoint=True)).astype(dtype)

    def scales(self, *shape, near=0.02, dtype=np.float32):
        return np.asarray(self.rng.uniform(near / 2, near * 2, shape)).astype(dtype)

    def floats(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def quantized(self, dtype, *shape, near=0.02):
        """Codes, their scale and their zero point."""
        return [self.codes(dtype, *shape), *self.parameters(dtype, near)]

    def parameters(self, dtype, near=0.02):
        return [self.scales(near=near), self.codes(dtype) // dtype(2)]


def case(op, inputs, *, expected=None, oracle="auto", **arguments):
    return make_case(*single_node(op, inputs, **arguments), expected=expected, oracle=oracle)


def contrib(op, inputs, **arguments):
    return case(op, inputs, domain="com.microsoft", opset=1, **arguments)
