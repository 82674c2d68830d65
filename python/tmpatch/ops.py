"""What rules compute with, beside Tensor's operators. Names and meanings are NumPy's where it has them."""

from tmpatch.graph.builder.aten import aten, aten_results, require
from tmpatch.graph.builder.broadcasting import broadcast_shapes, broadcast_to, broadcasts_at_run_time
from tmpatch.graph.builder.control import checkpoint, cond, for_loop, while_loop
from tmpatch.graph.builder.creation import arange, constant, full, iota
from tmpatch.graph.builder.derivatives import summed_to
from tmpatch.graph.builder.either import either
from tmpatch.graph.builder.elementwise import (
    add_product,
    are_identical,
    clamp,
    clip,
    equal,
    isnan,
    maximum,
    minimum,
    ordered,
    pointwise,
    shifted,
    unordered,
    weighted_sum,
    where,
)
from tmpatch.graph.builder.functions import (
    acos,
    asin,
    atan,
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    rint,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tan,
    tanh,
)
from tmpatch.graph.builder.indexing import gather, narrow, take, take_along_axis, update_slice
from tmpatch.graph.builder.joining import concat, pad, stack
from tmpatch.graph.builder.layout import (
    expand_dims,
    flip,
    moveaxis,
    squeeze,
    with_shape,
)
from tmpatch.graph.builder.ordering import argsort, flatnonzero, scatter
from tmpatch.graph.builder.reduction import argmax, argmin, cumprod, cumsum, mean_at_once, prod, softmax
from tmpatch.graph.builder.reverse import backward, gradients
from tmpatch.graph.builder.tape import (
    derivative,
    detached,
    differentiable,
    is_differentiated,
    variable,
    without_gradient,
)
from tmpatch.graph.dim import bounds, is_zero_with, product
from tmpatch.graph.dtype import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from tmpatch.graph.spelling import spellable, target_option
from tmpatch.rewrite.dispatch import assume, onnx
from tmpatch.rewrite.leniency import tolerate
from tmpatch.rewrite.subgraph import on_trial
