"""For the spellings and passes that mend a fault of IREE's, a model that goes wrong without each."""

from tmpatch_passes.targets.iree.passes import hiding
from tmpatch_passes.targets.iree.spellings import (
    control_flow,
    layout,
    math_functions,
    scatter,
    selection,
    strided_slices,
)
from tmpatch_passes.targets.iree.target import iree

iree.works_round(
    "ReduceSum",
    "IREE adds only some elements of what it has folded to one number",
    by=hiding.hide_constants_from_sums,
    rule="reduce_sum",
    witness="""(int64[3,n21] ids) => (float[3] y) <float[4] table = {2, 2, 2, 2}, int64[1] one = {1}> {
        rows = Gather(table, ids) y = ReduceSum<keepdims=0>(rows, one) }""",
)
iree.works_round(
    "Gather",
    "IREE undoes a permutation the wrong way when it fuses a widened tensor into a gather",
    by=hiding.hide_permutations_from_gathers,
    witness="""(float[9,5] table, int64[3,4] ids, bool[3,4,5] mask) => (float[5,3,3] y) <int64[3] i = {2, 0, 1}> {
        rows = Gather(table, ids) w = Cast<to=1>(mask) p = Mul(rows, w)
        t = Transpose<perm=[2,0,1]>(p) y = Gather<axis=2>(t, i) }""",
)

_COLUMN = """(float[4,n3] x) => (float[4] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[4] i = {3, 0, 2, 1}> {
    column = Slice(x, zero, one, one) flat = Squeeze(column, one) y = Gather(flat, i) }"""
iree.works_round(
    "Squeeze",
    "IREE spreads a dim of 1 to other users, and drops the axis in only some",
    by=layout.ones_by_slicing,
    rule="squeeze",
    witness=_COLUMN,
)
iree.works_round(
    "Gather",
    "IREE gathers from a slice as if its elements were adjacent",
    by=strided_slices.spaced_elements_by_gathering,
    witness=_COLUMN,
)
iree.works_round(
    "Gather",
    "IREE cannot vectorise a choice that reads a single element",
    by=strided_slices.gather_of_one,
    witness="""(float[n3] x, bool c) => (float[1] y)
        <int64 zero = {0}, int64[1] axes = {0}, float low = {-1}, float high = {0.5}> {
        first = Gather(x, zero) v = Unsqueeze(first, axes)
        y = If(c) <then_branch = a () => (float[1] p) { p = Clip(v, low, high) },
                   else_branch = b () => (float[1] q) { q = Identity(v) }> }""",
)
iree.works_round(
    "Slice",
    "IREE cannot tile a reduction that reads a strided slice from a run-time start",
    by=layout.strides_by_gathering,
    rule="slice",
    witness="""(float[n3,4,n5,n2] x) => (float[?,?] y)
        <int64[1] end = {99}, int64[1] two = {2}, int64[2] axes = {0, 1}> {
        n = Shape<end=1>(x) start = Sub(n, two) rows = Slice(x, start, end, two, two)
        y = ReduceL2<keepdims=0>(rows, axes) }""",
)
iree.works_round(
    "Reshape",
    "IREE gets the extent wrong when it stores sizes one by one",
    by=layout.computed_sizes_in_shape,
    rule="reshape",
    witness="""(float[n2,n3,n4,n5] x) => (int64[2,2] y) <int64[2] square = {2, 2}, int64 axis = {0}> {
        sizes = Shape(x) matrix = Reshape(sizes, square) y = CumSum<exclusive=1>(matrix, axis) }""",
)
iree.works_round(
    "MatMul",
    "IREE does not compile a product with one gathered element",
    by=layout.product_with_one_element,
    witness="""(float[n3,4] x, float[1,4] w) => (float[4] y) <int64 zero = {0}, int64[1] one = {1}> {
        row = Gather(x, zero) element = Gather(row, one) y = MatMul(element, w) }""",
)
iree.works_round(
    "Softplus",
    "in float64, IREE computes log(1 + x) for log1p",
    by=math_functions.log1p,
    witness="(double[1] x = {-40}) => (double[1] y) { small = Softplus(x) y = Log(small) }",
)
iree.works_round(
    "Loop",
    "IREE schedules what comes before a loop together with what follows it",
    by=control_flow.for_loop_with_a_barrier,
    witness="""(float[3,4,6,7] x, int64 n) => (float[3,4,7,6] a, float[3,4,6,7] b, float[3,4,6,7] y)
        <int64[1] last = {3}> {
        e = Elu(x) a = Transpose<perm=[0,1,3,2]>(e) d = Sub(x, e) b = Softplus(d)
        l = Loop(n, "", e) <body = b (int64 i, bool go, float[3,4,6,7] s) => (bool more, float[3,4,6,7] t) {
            more = Identity(go) t = Sin(s) }>
        norm = ReduceL1(l, last) y = Mul(l, norm) }""",
)

_IN_PLACE = "IREE writes in place, before the tensor's other users have read it"


def _two_writes(write: str) -> str:
    return f"""(float[n3,4,3] x, float[n3,1,3] u) => (float[n3,4,9] y) {{
        shape = Shape(x) zeros = ConstantOfShape(shape) v = Neg(u) i = ArgMax<axis=1>(x)
        a = {write.format("u")} b = {write.format("v")} y = Concat<axis=2>(zeros, a, b) }}"""


iree.works_round(
    "ScatterElements",
    _IN_PLACE,
    by=scatter.scatter_in_a_copy,
    witness=_two_writes("ScatterElements<axis=1>(zeros, i, {})"),
)
iree.works_round(
    "ScatterElements",
    _IN_PLACE,
    by=scatter.scatter_reduce_in_a_copy,
    witness=_two_writes('ScatterElements<axis=1, reduction="add">(zeros, i, {})'),
)
iree.works_round(
    "TensorScatter", _IN_PLACE, by=scatter.update_in_a_copy, witness=_two_writes("TensorScatter(zeros, {})")
)

_ON_THE_STACK = "IREE keeps an unused result on its stack, which dynamic axes overflow"
iree.works_round(
    "Unique",
    _ON_THE_STACK,
    by=selection.order_with_keys,
    witness="(float16[n3] x) => (float16[?] y) { y = Unique(x) }",
)
iree.works_round(
    "CumSum",
    _ON_THE_STACK,
    by=selection.running_sum_of_rows,
    witness="(float[n3,n5,n2,3] x) => (float[n3,n5,n2,3] y) <int64 a = {3}> { y = CumSum(x, a) }",
)
