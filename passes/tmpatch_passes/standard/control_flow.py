"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, Graph, InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.loops import RankConflict, branch, control_flow_family, iterate

rules = control_flow_family()

_LATER = (16, 19, 21, 23, 24, 25)


class _BlockedBranch(Exception):
    """Has the other branch."""


@rules.rule("If", (1, 11, 13, *_LATER))
def if_(
    condition: Tensor, *, then_branch: Graph, else_branch: Graph, outputs: Sequence[Declared]
) -> list[Any]:
    if not len(then_branch.outputs) == len(else_branch.outputs) == len(outputs):
        raise InvalidModel(f"each of its branches must have {len(outputs)} outputs")
    flag = _flag(condition)
    if flag.is_constant:
        return then_branch() if flag.numpy() else else_branch()

    def trace(graph: Graph, other: Graph) -> list[Any]:
        results = graph.attempt()
        if results is None:
            raise _BlockedBranch(other)
        return results

    try:
        return branch(flag, lambda: trace(then_branch, else_branch), lambda: trace(else_branch, then_branch))
    except RankConflict as conflict:
        if not any(outputs[conflict.position].rank == rank > 0 for rank in conflict.ranks):
            return ops.either(flag, then_branch, else_branch, conflict.cause(flag))
        # The model says which rank it has, and so that the other branch is never taken.
        takes_then = outputs[conflict.position].rank == conflict.ranks[0]
        ops.require(ops.equal(flag.to(ops.I64).item(), int(takes_then)), "a branch gives an undeclared rank")
        return then_branch() if takes_then else else_branch()
    except _BlockedBranch as blocked:
        # A loop round this node may yet lift the block, by finding that a sequence in it is not always empty.
        return list(blocked.args[0]())


def _flag(condition: Any) -> Tensor:
    if not isinstance(condition, Tensor) or condition.dtype is not ops.BOOL:
        raise InvalidModel(f"a condition must be a bool, but is {condition}")
    return condition.reshape([])


def _check_signature(body: Graph, inputs: int, results: int, state: int, outputs: int) -> None:
    if len(body.inputs) != inputs or len(body.outputs) != results or outputs < state:
        raise InvalidModel(
            f"its body has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"but must have {inputs} and {max(results, results - outputs + state)}"
        )


def _rows(values: list[Any]) -> list[Tensor]:
    if not all(isinstance(x, Tensor) for x in values):
        raise InvalidModel("a scan output must be a tensor")
    return values


@rules.rule("Loop", (1, 11, 13, *_LATER))
def loop(
    limit: Tensor | None = None,
    enter: Tensor | None = None,
    *state: Any,
    body: Graph,
    outputs: Sequence[Declared],
) -> list[Any]:
    count = len(state)
    _check_signature(body, 2 + count, 1 + len(outputs), count, len(outputs))

    def step(i: Size, now: list[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
        # Some exporters declare these two as vectors of one element.
        counters = [ops.constant([x] if d.rank == 1 else x) for x, d in zip((i, True), body.inputs)]
        going, *results = body(*counters, *now)
        return _flag(going), results[:count], _rows(results[count:])

    last, scans, trips = iterate(None if limit is None else limit.item(), enter, step, list(state))
    return [*last, *(scan.stacked(trips) for scan in scans)]


def _one_each(values: list[int] | None, count: int, name: str) -> list[int]:
    if values and len(values) != count:
        raise InvalidModel(f"{name} must have {count} entries, but has {len(values)}")
    return values or [0] * count


def _split_operands(operands: Sequence[Tensor], scanned: int, body: Graph, outputs: int) -> int:
    """The number of state variables."""
    if not 0 < scanned <= len(operands) or None in operands:
        raise InvalidModel(f"num_scan_inputs is {scanned}, but it has {len(operands)} inputs, or lacks one")
    _check_signature(body, len(operands), outputs, len(operands) - scanned, outputs)
    return len(operands) - scanned


def _scan(
    body: Graph, state: Sequence[Tensor], inputs: Sequence[Tensor], backwards: Sequence[int], steps: Size
) -> tuple[list[Tensor], list[Tensor]]:
    """Along the first axis of the inputs and of the outputs."""
    if steps == 0:  # the body is traced all the same, and needs a row to read
        inputs = [ops.full([1, *x.shape[1:]], 0, x.dtype) for x in inputs]

    def step(i: Size, now: list[Any]) -> tuple[None, list[Any], list[Tensor]]:
        results = body(*now, *(x[steps - 1 - i if back else i] for x, back in zip(inputs, backwards)))
        return None, results[: len(now)], _rows(results[len(now) :])

    last, scans, _ = iterate(steps, None, step, list(state))
    return last, [scan.stacked(steps) for scan in scans]


@rules.rule("Scan", (9, 11, *_LATER))
def scan(
    *operands: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None,
    scan_input_directions: list[int] | None,
    scan_output_axes: list[int] | None,
    scan_output_directions: list[int] | None,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    count = _split_operands(operands, num_scan_inputs, body, len(outputs))
    axes = _one_each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    inputs = [ops.moveaxis(x, axis, 0) for x, axis in zip(operands[count:], axes)]
    steps = next((x.shape[0] for x in inputs if isinstance(x.shape[0], int)), inputs[0].shape[0])
    for x in inputs:
        ops.require(ops.equal(x.shape[0], steps), "the scanned inputs differ in length")
    backwards = _one_each(scan_input_directions, num_scan_inputs, "scan_input_directions")
    last, scans = _scan(body, operands[:count], inputs, backwards, steps)
    axes = _one_each(scan_output_axes, len(scans), "scan_output_axes")
    backwards = _one_each(scan_output_directions, len(scans), "scan_output_directions")
    scans = [ops.flip(y, 0) if back else y for y, back in zip(scans, backwards)]
    return [*last, *(ops.moveaxis(y, 0, axis) for y, axis in zip(scans, axes))]


@rules.rule("Scan", 8)
def batched_scan(
    sequence_lens: Tensor | None,
    *operands: Tensor,
    body: Graph,
    num_scan_inputs: int,
    directions: list[int] | None,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    count = _split_operands(operands, num_scan_inputs, body, len(outputs))
    if any(x.rank < 1 + (k >= count) for k, x in enumerate(operands)):
        raise InvalidModel("every input needs a batch axis, and a scanned one a sequence axis after that")
    backwards = _one_each(directions, num_scan_inputs, "directions")
    batch, longest = operands[count].shape[:2]

    def step(i: Size, _: list[Any]) -> tuple[None, list[Any], list[Tensor]]:
        rows = [x[i] for x in operands]
        steps = longest if sequence_lens is None else ops.clip(sequence_lens[i].item(), 0, longest)
        last, scans = _scan(body, rows[:count], rows[count:], backwards, steps)
        padded = [ops.pad(y, [(0, longest - steps), *[(0, 0)] * (y.rank - 1)]) for y in scans]
        return None, [], [*last, *padded]

    return [each.stacked(batch) for each in iterate(batch, None, step, [])[1]]
