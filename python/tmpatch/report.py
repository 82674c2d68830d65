"""What a run of the rules did to a module."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tmpatch.errors import InvalidModel

if TYPE_CHECKING:
    from tmpatch.graph.interface import Interface

_BLOCKERS_SHOWN = 20
_WARNINGS_SHOWN = 10
_STRICT = "--strict (strict=True in Python) makes this an error"


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a model cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@dataclass(frozen=True)
class NodeInfo:
    """One ONNX node. `domain` is empty for the standard's own, and `opset` is that domain's version."""

    name: str
    op: str
    domain: str
    opset: int
    location: str
    """`file:line:column` where the IR has that, else the node's name."""
    input_types: tuple[str, ...]
    """Such as `float32[batch,3]`."""


@dataclass(frozen=True)
class Rewrite:
    """A node that a rule replaced, and what stock does wrong with such nodes."""

    node: NodeInfo
    rule: str
    flag: str
    reason: str


@dataclass(frozen=True)
class Blocker:
    """A node that must not go on to stock.

    It is still in the IR as it was, unless only the finished function showed that the target cannot take its ops.
    """

    node: NodeInfo
    kind: Literal["unsupported", "invalid", "rule-error"]
    message: str
    rule: str | None = None

    @property
    def summary(self) -> str:
        """The diagnostic, without its location."""
        node = self.node
        op = ".".join(filter(None, (node.domain, node.op)))
        name = f" '{node.name}'" if node.name and node.name != node.location else ""
        verdict = {"unsupported": "is unsupported", "invalid": "is invalid", "rule-error": "broke a rule"}
        return printable(f"{op}{name} (opset {node.opset}) {verdict[self.kind]}: {self.message}")

    def __str__(self) -> str:
        return f"{printable(self.node.location)}: error: {self.summary}"


@dataclass(frozen=True)
class Remark:
    """A rule or a pattern declined a node, and why."""

    node: NodeInfo
    rule: str
    message: str

    @property
    def summary(self) -> str:
        return printable(f"{self.rule} declined {self.node.op}: {self.message}")

    def __str__(self) -> str:
        return f"{printable(self.node.location)}: remark: {self.summary}"


@dataclass(frozen=True)
class Assumption:
    """Something that must hold for a node to be right, and that the back end cannot check when it runs."""

    node: NodeInfo | None
    """None where it is about the model's inputs."""
    message: str

    @property
    def summary(self) -> str:
        return printable(f"{self.node.op if self.node else 'the model'} assumes, unchecked: {self.message}")

    def __str__(self) -> str:
        return f"{printable(self.node.location) + ': ' if self.node else ''}note: {self.summary}"


@dataclass(frozen=True)
class Lapse:
    """A way in which the model breaks the specification that is harmless, or that onnxruntime accepts too."""

    node: NodeInfo | None
    """None where it is about the whole model."""
    message: str

    @property
    def summary(self) -> str:
        return printable(f"{self.node.op}: {self.message}" if self.node else self.message)

    def __str__(self) -> str:
        return f"{printable(self.node.location) + ': ' if self.node else ''}warning: {self.summary}"


@dataclass(frozen=True)
class Quantization:
    """An input or an output that holds codes, each of which stands for (code - zero_point) * scale."""

    name: str
    role: str
    """`input` or `output`."""
    dtype: str
    scale: float
    zero_point: int

    def __str__(self) -> str:
        return printable(
            f"{self.role} {self.name!r} is {self.dtype}, with scale {self.scale:.9g} and zero point {self.zero_point}"
        )


@dataclass
class Report:
    """A node that is neither rewritten, kept nor blocked was left to stock."""

    rewrites: list[Rewrite] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    kept: list[NodeInfo] = field(default_factory=list)
    """The nodes that stay for the user's own back end."""
    assumptions: list[Assumption] = field(default_factory=list)
    warnings: list[Lapse] = field(default_factory=list)
    quantization: list[Quantization] = field(default_factory=list)
    """What `quantized_io` has left to the caller."""
    interface: Interface | None = field(default=None, repr=False)
    """How the values of a model that was just imported cross, unless all cross as they are."""

    @property
    def counts(self) -> Counter[str]:
        """How many nodes each rule rewrote."""
        return Counter(rewrite.rule for rewrite in self.rewrites)

    def refuse_warnings(self) -> None:
        """Make each a blocker. One that concerns no node raises InvalidModel."""
        for lapse in self.warnings:
            if lapse.node is None:
                raise InvalidModel(f"{lapse.summary}; {_STRICT}")
            self.blockers.append(Blocker(lapse.node, "invalid", f"{lapse.message}; {_STRICT}"))
        self.warnings = []

    def describe_warnings(self) -> tuple[str, ...]:
        """A line for the nodes of each op that share a lapse."""
        groups: dict[str, list[str]] = {}
        for lapse in self.warnings:
            places = groups.setdefault(lapse.summary, [])
            places += [printable(lapse.node.location)] if lapse.node else []
        lines = [
            f"{summary} (at {places[0]}{f' and {len(places) - 1} more' * (len(places) > 1)})"
            if places
            else summary
            for summary, places in groups.items()
        ]
        rest = len(lines) - _WARNINGS_SHOWN
        return (*lines[:_WARNINGS_SHOWN], *[f"... and {rest} more; --strict lists them all"] * (rest > 0))

    def describe_blockers(self) -> str:
        lines = [str(blocker) for blocker in self.blockers[:_BLOCKERS_SHOWN]]
        if len(self.blockers) > _BLOCKERS_SHOWN:
            lines.append(
                f"... and {len(self.blockers) - _BLOCKERS_SHOWN} more; `tmpatch check` groups them all"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        lines = [f"{count:6} x {rule}" for rule, count in self.counts.most_common()] or ["nothing rewritten"]
        return "\n".join(
            [*lines, *map(str, [*self.remarks, *self.assumptions, *self.warnings, *self.blockers])]
        )
