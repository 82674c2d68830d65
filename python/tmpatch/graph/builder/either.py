"""Values whose rank depends on the run. MLIR needs one rank, so such a value is held as a tensor for each case."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import dim, trace
from tmpatch.graph.builder import aten, control, creation, elementwise
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.declared import Declared
from tmpatch.graph.dtype import BOOL, I64

Case = Callable[[], Sequence[Any]]

_MOST_CASES = 8


@dataclass(eq=False)
class Split:
    """One condition that decides a rank. `cause` says so, and names what the user could pin."""

    cause: str
    usual: bool | None
    """The case to assume if nothing else decides."""
    location: str
    settled: bool | None = None
    """The case that a later node has found to be the only possible one."""


@dataclass(frozen=True, eq=False)
class Either(Composite):
    """`then` if `flag` holds, else `otherwise`. The other one is a blank. Each may be an Either in turn."""

    split: Split
    flag: Tensor
    then: Any
    otherwise: Any

    @property
    def parts(self) -> list[Tensor]:
        return [self.flag, *_parts(self.then), *_parts(self.otherwise)]

    def with_parts(self, parts: Sequence[Tensor]) -> Either:
        supply = iter(parts)
        return Either(
            self.split, next(supply), _refilled(self.then, supply), _refilled(self.otherwise, supply)
        )

    @property
    def ranks(self) -> list[int]:
        return _ranks(self.then) + _ranks(self.otherwise)

    def __repr__(self) -> str:
        return f"{self.then} or {self.otherwise}"


def either(
    condition: Tensor | dim.Size, then: Case, otherwise: Case, cause: str, usual: bool | None = None
) -> list[Any]:
    """As `cond`, but the results may differ in rank. Later nodes are then built for both cases, until they agree."""
    flag, location = creation.as_tensor(condition, BOOL).reshape([]), str(trace.current_block().location)
    if flag.is_constant:
        return list(then() if flag.numpy() else otherwise())
    split = Split(cause, usual, location)
    assumed = trace.frame().memo.get((Split, location))
    return (
        in_both_cases(split, flag, then, otherwise)
        if assumed is None
        else _assuming(split, flag, assumed, then, otherwise)
    )


def assume(split: Split, case: bool) -> None:
    """Have the node that made the split build only this case, when it is traced again."""
    trace.frame().memo[Split, split.location] = case


def in_case(x: Any, split: Split, case: bool) -> Any:
    """What `x` is in one case of the split."""
    if not isinstance(x, Either):
        return x
    if x.split is split:
        return x.then if case else x.otherwise
    return Either(x.split, x.flag, in_case(x.then, split, case), in_case(x.otherwise, split, case))


def in_both_cases(split: Split, flag: Tensor, then: Case, otherwise: Case) -> list[Any]:
    """A case in which the model is invalid cannot be that of a valid run."""
    is_outer = control.checkpoint()
    drafts = []
    for case, build in ((True, then), (False, otherwise)):
        try:
            with trace.scope():
                drafts.append(list(build()))
        except InvalidModel:
            return _assuming(split, flag, not case, then, otherwise)
    pairs = list(zip(*drafts))
    present = [x for pair in pairs for x in pair if x is not None]
    if not all(isinstance(x, Tensor | Either) for x in present):
        raise Unsupported(f"a sequence or an optional cannot hold a tensor of unknown rank: {split.cause}")
    if any(len(_ranks(a) + _ranks(b)) > _MOST_CASES for a, b in pairs if a is not None):
        raise Unsupported(split.cause)
    if all(
        isinstance(x, Tensor) and x.known is not None and all(map(is_outer, x.known.flat)) for x in present
    ):
        return [a if a is None else _of_known(split, flag, a, b) for a, b in pairs]

    def tensors(case: bool, values: Sequence[Any]) -> Iterator[Tensor]:
        for x, (a, b) in zip(values, pairs):
            if x is None or _agree(a, b):
                yield from _parts(x)
            else:
                blanks = [_blank(part, is_outer) for part in _parts(b if case else a)]
                yield from _parts(x) + blanks if case else blanks + _parts(x)

    supply = iter(
        control.cond(flag, lambda: [*tensors(True, then())], lambda: [*tensors(False, otherwise())])
    )
    return [
        _refilled(a, supply)
        if a is None or _agree(a, b)
        else Either(split, flag, _refilled(a, supply), _refilled(b, supply))
        for a, b in pairs
    ]


def settled(x: Any, declared: Declared) -> Any:
    """`x` as one tensor, where it must have one rank: the declared one, else the usual one. That is checked."""
    while isinstance(x, Either):
        fits = [
            case for case, side in ((True, x.then), (False, x.otherwise)) if declared.rank in _ranks(side)
        ]
        case = fits[0] if len(fits) == 1 else x.split.usual
        if case is None:
            raise Unsupported(x.split.cause)
        _require_case(x.split, x.flag, case)
        x = x.then if case else x.otherwise
    return x


def _assuming(split: Split, flag: Tensor, case: bool, then: Case, otherwise: Case) -> list[Any]:
    _require_case(split, flag, case)
    return list(then() if case else otherwise())


def _require_case(split: Split, flag: Tensor, case: bool) -> None:
    split.settled = case
    holds = flag.to(I64).item() if flag.known is None else flag.ints()[0]
    aten.require(dim.equal(holds, int(case)), f"a rank is not the one that the model needs: {split.cause}")


def _agree(a: Any, b: Any) -> bool:
    return isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank == b.rank


def _of_known(split: Split, flag: Tensor, a: Tensor, b: Tensor) -> Any:
    """Arithmetic on shapes needs no branch. Two shapes of different lengths stay apart, to stay known."""
    a, b = (creation.constant(x.load(), x.dtype) for x in (a, b))
    return elementwise.where(flag, a, b) if a.shape == b.shape else Either(split, flag, a, b)


def _blank(like: Tensor, is_outer: Callable[[dim.Size], bool]) -> Tensor:
    """It has the sizes of `like` where it can, so that the branch's result keeps them."""
    shape = [n if is_outer(n) and dim.bounds(dim.plain(n))[0] >= 0 else 1 for n in like.shape]
    return creation.full(shape, 0, like.dtype)


def _parts(x: Any) -> list[Tensor]:
    return [] if x is None else x.parts if isinstance(x, Either) else [x]


def _refilled(like: Any, supply: Iterator[Tensor]) -> Any:
    parts = [next(supply) for _ in _parts(like)]
    return like.with_parts(parts) if isinstance(like, Either) else parts[0] if parts else None


def _ranks(x: Any) -> list[int]:
    return x.ranks if isinstance(x, Either) else [x.rank]
