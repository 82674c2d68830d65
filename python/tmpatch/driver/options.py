"""What the user wants of an import, a rewrite and a lowering."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from tmpatch.errors import TmpatchError

if TYPE_CHECKING:
    from tmpatch.files import StrPath
    from tmpatch.importer import Constants, Dims, InputShapes
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target

Names = str | Iterable[str]
Stop = Literal["patched", "torch"]
"""Places on the way to any back end: before stock's passes, and after its ONNX pipeline."""

STOPS: tuple[Stop, ...] = get_args(Stop)
READING = ("dims", "input_shapes", "constants", "data_dir", "quantized_io")
REWRITING = ("rules", "target", "keep", "expand", "independent_dims", "guards")
IMPORTING = (*READING, *REWRITING, "strict")
LOWERING = (*IMPORTING, "to", "full_pipeline", "timeout")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each function takes these as `options=`, or one by one as keywords, which win."""

    dims: Dims | None = None
    """Pins named dims."""
    input_shapes: InputShapes | None = None
    """Pins the shapes of inputs."""
    constants: Constants | None = None
    """Pins inputs to values."""
    data_dir: StrPath | None = None
    """Holds the external data, if the model's folder does not."""
    quantized_io: bool = False
    """Whether the caller does the model's first QuantizeLinear and last DequantizeLinear."""
    strict: bool = False
    """Whether what only onnxruntime accepts is an error, in place of a warning."""
    rules: Sequence[Plugin] = ()
    """Rules and targets that come before the installed ones."""
    target: str | Target | None = None
    """Whom the rules serve. By default `iree`, whose IR is right on linalg too."""
    keep: Names = ()
    """Ops or nodes that must stay as they are."""
    expand: Names = ()
    """Ops or nodes that must be rewritten."""
    independent_dims: bool = False
    """Whether dims of one name may differ."""
    guards: bool = True
    """Whether sizes and indices are checked at run time."""
    to: str | Target | None = None
    """A target, to go through its back end; or `patched` or `torch`, to stop there."""
    full_pipeline: bool = False
    """Whether to run stock's whole ONNX pipeline, without trying the short one first."""
    timeout: float | None = None
    """The seconds after which a stage counts as hung. The default grows with the model."""
    stock: bool = False
    """Whether a diagnosis uses stock's importer and no rules."""

    def __post_init__(self) -> None:
        is_several = isinstance(self.rules, list | tuple | Iterator)
        object.__setattr__(self, "rules", tuple(self.rules) if is_several else (self.rules,))
        for name in ("keep", "expand"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        if self.stock and (self.keep or self.expand):
            raise TmpatchError("--keep and --expand need tmpatch's rules, so they cannot go with --stock")

    @property
    def served(self) -> str | Target | None:
        """The target that either `to` or `target` names."""
        return self.target if self.to in (None, *STOPS) else self.to

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of the importer's functions that the user has set."""
        return {name: getattr(self, name) for name in READING if getattr(self, name)}

    def after_reading(self) -> Options:
        """For a model that has been read with these options, and so has its pins and its data."""
        return replace(self, dims=None, input_shapes=None, constants=None, data_dir=None, quantized_io=False)


def gather(options: Options | None, keywords: Mapping[str, Any], known: Collection[str] = ()) -> Options:
    """The options of a call, which takes the `known` ones as keywords, or else all."""
    if unknown := keywords.keys() - set(known or (field.name for field in fields(Options))):
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    return replace(options or Options(), **keywords)
