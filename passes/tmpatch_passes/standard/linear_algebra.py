"""Products of matrices, and the determinant."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops

rules = RuleSet("decompose-onnx-linear-algebra", "MatMul, Gemm, GroupedMatMul, Einsum and Det")


@rules.rule("MatMul", (1, 9, 13))
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@rules.rule("Gemm", (1, 6, 7, 9, 11, 13, 29))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Tensor:
    if b.rank != 2 or a.rank == 0:
        raise InvalidModel(f"it cannot multiply {a} by {b}")
    dtype = a.dtype
    a = ops.moveaxis(a, -1, -2) if transA and a.rank > 1 else a
    y = a.widen() @ (b.transpose([1, 0]) if transB else b).widen()
    if not dtype.is_float and (alpha, beta) != (1, 1):
        y, c = y.to(ops.F64), c if c is None else c.to(ops.F64)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + ops.broadcast_to(c if beta == 1 else c.widen() * beta, y.shape)
    return y.to(dtype)


@rules.rule("GroupedMatMul", 29)
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    """One group at a time, since gathering a matrix for each row would be far larger than the operands."""
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise InvalidModel(f"it needs ranks 2, 3 and 2, not {x}, {weights} and {groups}")
    groups = ops.with_shape(groups, [x.shape[0], groups.shape[1]])
    x = ops.with_shape(x, [groups.shape[0], x.shape[1]])
    shape = [*groups.shape, weights.shape[1 if transB else 2]]

    def with_group(group: Size, y: Tensor) -> list[Tensor]:
        matrix = weights[group].transpose([1, 0]) if transB else weights[group]
        return [ops.where(ops.equal(groups, group)[..., None], (x.widen() @ matrix)[:, None], y)]

    y = ops.full(shape, 0, x.dtype.accumulator)
    if 0 in shape or 0 in weights.shape[:1]:
        return y
    (y,) = ops.for_loop(weights.shape[0], with_group, [y])
    return y if bias is None else y + ops.with_shape(ops.take(bias, groups), shape)


@rules.rule("Einsum", (12, 28))
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    """Contracts the operands from left to right, each pair in one batched product."""
    terms, result = _parse_equation(equation, [x.rank for x in inputs])
    operands = [_diagonals(x.widen(), term) for x, term in zip(inputs, terms)]
    y, labels = operands[0]
    for i, (x, term) in enumerate(operands[1:], 2):
        y, labels = _contract(y, labels, x, term, result + "".join(terms[i:]))
    y, labels = _sum_out(y, labels, result)
    return y.transpose([labels.index(label) for label in result])


def _parse_equation(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each term with one label for each axis. The axes of an ellipsis are labelled with digits, from the right."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    letters = [term.replace("...", "", 1) for term in terms]
    spare = [rank - len(term) for rank, term in zip(ranks, letters)]
    named = "".join(letters)
    fits = len(terms) == len(ranks) and all(
        n == 0 or (n > 0 and "..." in term) for n, term in zip(spare, terms)
    )
    if not fits or not all(label.isascii() and label.isalpha() for label in named) or max(spare) > 10:
        raise InvalidModel(f"the equation {equation!r} does not suit operands of ranks {ranks}")
    if not arrow:
        result = "..." + "".join(sorted(label for label in named if named.count(label) == 1))
    *terms, result = (
        t.replace("...", "9876543210"[10 - n :]) for t, n in zip([*terms, result], [*spare, max(spare)])
    )
    if len(set(result)) != len(result) or not set(result) <= set("".join(terms)):
        raise InvalidModel(f"the result of {equation!r} has a repeated or unknown label")
    return terms, result


def _diagonals(x: Tensor, labels: str) -> tuple[Tensor, str]:
    for label in dict.fromkeys(labels):
        axes = [axis for axis, other in enumerate(labels) if other == label]
        if len(axes) > 1:
            rest = [axis for axis in range(x.rank) if axis not in axes]
            x = ops.gather(x.transpose(axes + rest), [ops.arange(x.shape[axes[0]])] * len(axes))
            labels = label + labels.replace(label, "")
    return x, labels


def _sum_out(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    spent = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(spent), "".join(label for label in labels if label in needed)


def _contract(a: Tensor, a_labels: str, b: Tensor, b_labels: str, needed: str) -> tuple[Tensor, str]:
    a, a_labels = _sum_out(a, a_labels, needed + b_labels)
    b, b_labels = _sum_out(b, b_labels, needed + a_labels)
    sizes: dict[str, Size] = {}
    for label, size in zip(a_labels + b_labels, a.shape + b.shape):
        (sizes[label],) = ops.broadcast_shapes([sizes.get(label, 1)], [size])
    shared = [label for label in a_labels if label in b_labels]
    batch, depth = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in labels if x not in shared] for labels in (a_labels, b_labels))

    def as_matrices(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        x = ops.broadcast_to(x, [sizes[label] for label in labels])
        x = x.transpose([labels.index(label) for group in groups for label in group])
        return x.reshape([ops.product(sizes[label] for label in group) for group in groups])

    y = as_matrices(a, a_labels, batch, rows, depth) @ as_matrices(b, b_labels, batch, depth, columns)
    labels = "".join(batch + rows + columns)
    return y.reshape([sizes[label] for label in labels]), labels


@rules.rule("Det", (11, 22))
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    if x.rank < 2:
        raise InvalidModel(f"its input must be square matrices, but is {x}")
    *batch, n, _ = x.shape
    matrices = ops.with_shape(x.widen(), [*batch, n, n]).reshape([ops.product(batch), n, n])
    row = ops.arange(n)[:, None]

    def eliminate(k: Size, a: Tensor, result: Tensor) -> list[Tensor]:
        column = ops.narrow(a, 2, k, 1)
        best = ops.argmax(ops.where(row < k, -1, abs(column)), 1, keepdims=True)
        pivot_row = ops.take_along_axis(a, ops.broadcast_to(best, [a.shape[0], 1, n]), 1)
        pivot = ops.narrow(pivot_row, 2, k, 1)
        a = ops.where(ops.equal(row, best), ops.narrow(a, 1, k, 1), a)
        factors = ops.narrow(a, 2, k, 1) / ops.where(ops.equal(pivot, 0), 1, pivot)
        return [a - factors * pivot_row, result * ops.where(ops.equal(best, k), pivot, -pivot)]

    ones = ops.full([matrices.shape[0], 1, 1], 1, matrices.dtype)
    return ops.for_loop(n, eliminate, [matrices, ones])[1].reshape(batch)
