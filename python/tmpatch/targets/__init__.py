"""All that a target's author needs beside `tmpatch.ops`: the builder's spellable functions, and its lower levels."""

from tmpatch.graph.builder.aten import (
    assertion,
    lazy_constant,
    literal,
    operand,
    placeholder,
    placeholder_results,
    plain,
    plain_results,
    rebuild,
    scalar_op,
    string_attribute,
)
from tmpatch.graph.builder.broadcasting import stretch
from tmpatch.graph.builder.call import producer
from tmpatch.graph.builder.casting import torch_code
from tmpatch.graph.builder.control import (
    Turn,
    anchored,
    as_tensors,
    as_values,
    branch,
    lessons,
    record_loop,
    starting,
    trace_turn,
    truth_of,
)
from tmpatch.graph.builder.creation import as_tensor, is_foldable, opaque, sizes_in_shape, unknown
from tmpatch.graph.builder.elementwise import extreme, pointwise, promoted
from tmpatch.graph.builder.functions import power
from tmpatch.graph.builder.indexing import read_ints, take_on_axes
from tmpatch.graph.builder.layout import regroup
from tmpatch.graph.builder.ordering import sort, sorting_order
from tmpatch.graph.builder.reduction import best, index_of_best
from tmpatch.graph.builder.taped_control import MOST_UNROLLED
from tmpatch.graph.builder.tensor import FOLD_LIMIT, type_text
from tmpatch.graph.constants import as_signed_literal
from tmpatch.graph.declared import parse_type
from tmpatch.graph.dim import LARGEST_SIZE, Atom, Shape, leaf, names_in
from tmpatch.graph.dtype import SIGNED_BY_BITS
from tmpatch.graph.spelling import target_name
from tmpatch.graph.trace import Block, Origin, Value, current_block, define, once, record, resume, scope
from tmpatch.targets.target import Target
