"""Where a sliding window stands: the geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.checks import choice

Ints = Sequence[int] | None

SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """A window along one axis of `size` elements, which stops at `count` places."""

    size: Size
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil: bool = False

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Size:
        room = self.before + self.size + self.after - self.span
        if not self.ceil:
            return room // self.stride + 1
        # A window must not start in the padding at the end.
        last = ops.minimum(room + self.stride - 1, self.before + self.size - 1)
        return last // self.stride + 1

    @property
    def has_static_pads(self) -> bool:
        return isinstance(self.before, int) and isinstance(self.after, int)

    @property
    def is_symmetric(self) -> bool:
        return self.has_static_pads and self.before == self.after

    @property
    def stops_short(self) -> bool:
        """Whether its only place leaves elements over."""
        return self.count == 1 and (self.before + self.size + self.after > self.span) is True

    def taps(self) -> Tensor:
        """The [count, kernel] places that are read, counted from the start of the padding."""
        return ops.arange(self.count)[:, None] * self.stride + ops.arange(self.kernel) * self.dilation


def spatial_shape(x: Tensor) -> Sequence[Size]:
    if x.rank < 3:
        raise InvalidModel(f"its input must have batch, channel and spatial axes, but is {x}")
    return x.shape[2:]


def per_axis(name: str, values: Ints, count: int, least: int) -> list[int]:
    """An attribute's checked values. The least that is allowed is also the default."""
    if not values:
        return [least] * count
    if len(values) != count or min(values) < least:
        raise InvalidModel(f"{name} must be {count} numbers of at least {least}, but is {list(values)}")
    return list(values)


def split_padding(total: Size, auto_pad: str) -> tuple[Size, Size]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def slides(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    """A window for each spatial axis, from the attributes that ONNX's ops have in common."""
    rank = len(sizes)
    if len(kernel) != rank or any(isinstance(k, int) and k < 1 for k in kernel):
        raise InvalidModel(f"the kernel must have {rank} positive sizes, but is {list(kernel)}")
    auto_pad = choice("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", *SAME)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    result = []
    for axis, (size, k, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations)):
        padding: tuple[Size, Size] = pads[axis], pads[rank + axis]
        if auto_pad in SAME:
            total = 0 if k == 1 else ops.maximum((k - 1) * dilation - (size - 1) % stride, 0)
            padding = split_padding(total, auto_pad)
        ceil = bool(ceil_mode) and auto_pad not in SAME
        slide = Slide(size, k, stride, dilation, *padding, ceil)
        if isinstance(slide.count, int) and slide.count < 0:
            raise InvalidModel(f"a window of {slide.span} does not fit in an axis of {size} and its padding")
        result.append(slide)
    return result


def transposed_slides(
    sizes: Sequence[Size],
    kernel: Sequence[Size],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    output_padding: Ints,
    output_shape: Ints = None,
) -> list[Slide]:
    """ConvTranspose is the gradient of a convolution. This is that one's window, which slides over the result."""
    rank = len(sizes)
    choice("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", *SAME)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    extras = per_axis("output_padding", output_padding, rank, 0)
    # onnxruntime also takes an output_shape that starts with the batch and the channels.
    wanted = output_shape and per_axis("output_shape", output_shape[-rank:], rank, 0)
    result = []
    for axis, (size, k, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations)):
        whole = (size - 1) * stride + (k - 1) * dilation + 1 + extras[axis]
        before: Size = pads[axis]
        length = whole - before - pads[rank + axis]
        if wanted or auto_pad in SAME:
            length = wanted[axis] if wanted else ops.minimum(size * stride, whole)
            before = split_padding(ops.maximum(whole - length, 0), auto_pad)[0]
        if isinstance(length, int) and length < 0:
            raise InvalidModel(f"the pads {pads} are larger than its result")
        result.append(Slide(length, k, stride, dilation, before, whole - length - before))
    return result


def counts(window: Sequence[Slide]) -> list[Size]:
    return [slide.count for slide in window]


@ops.spellable
def needs_exact_fit(slide: Slide) -> bool:
    """Whether the back end needs the elements that the window leaves over cut off first."""
    return False


def padded(x: Tensor, window: Sequence[Slide], fill: float = 0) -> Tensor:
    """`x` with its last axes padded so that the window fits exactly `count` times."""
    # Where the amounts depend on a dynamic size, pad by the most that they can be, and cut.
    most = [
        (s.before, s.after + s.ceil * (s.stride - 1)) if s.has_static_pads else (s.span // 2, s.span // 2)
        for s in window
    ]
    x = ops.pad(x, most, fill)
    for axis, (slide, (before, _)) in enumerate(zip(window, most), x.rank - len(window)):
        if slide.ceil or needs_exact_fit(slide) or not slide.has_static_pads:
            x = ops.narrow(x, axis, before - slide.before, (slide.count - 1) * slide.stride + slide.span)
    return x


def each_tap(x: Tensor, axis: int, slide: Slide) -> list[Tensor]:
    """What each tap of a static kernel reads at all places. `x` is padded already."""
    taps = range(slide.kernel)  # type: ignore[arg-type]
    return [ops.narrow(x, axis, tap * slide.dilation, slide.count, slide.stride) for tap in taps]


def overlapped(taps: Sequence[Tensor], axis: int, slide: Slide) -> Tensor:
    """The reverse of padding and `each_tap`: each element is the sum of the taps that stand on it.

    Elements that are a stride apart are under the same taps, so each such phase is summed on its own.
    """
    stride, like = slide.stride, taps[0]
    length = ops.maximum(
        slide.count + (slide.span - 1) // stride, (slide.before + slide.size - 1) // stride + 1
    )
    shape = [*like.shape[:axis], length, *like.shape[axis + 1 :]]
    phases: list[list[Tensor]] = [[] for _ in range(stride)]
    for tap, values in enumerate(taps):
        shift, phase = divmod(tap * slide.dilation, stride)
        pads = [(shift, length - slide.count - shift), *[(0, 0)] * (like.rank - axis - 1)]
        phases[phase].append(ops.with_shape(ops.pad(values, pads), shape))
    sums = [sum(terms[1:], terms[0]) if terms else ops.full(shape, 0, like.dtype) for terms in phases]
    shape[axis] = length * stride
    whole = sums[0] if stride == 1 else ops.stack(sums, axis + 1).reshape(shape)
    return ops.narrow(whole, axis, slide.before, slide.size)


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """`values`, shaped to broadcast from `axis` on against a tensor of this rank."""
    return values.reshape([*values.shape, *[1] * (rank - axis - values.rank)])


def by_axis(
    x: Tensor,
    kernel: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    reduce: Callable[[Tensor, int], Tensor],
) -> Tensor:
    """A pool as gathers and reductions, one axis at a time. `x` is padded already."""
    for axis, window in enumerate(zip(kernel, strides, dilations), 2):
        x = reduce(ops.take(x, Slide(x.shape[axis], *window, 0, 0).taps(), axis), axis + 1)
    return x
