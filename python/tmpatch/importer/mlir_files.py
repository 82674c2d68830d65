"""Parsing MLIR text and bytecode. Damage can crash the parser, so the commands do it in a child."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch.errors import InvalidModel
from tmpatch.graph.context import load_dialects, new_context
from tmpatch.importer.formats import read_file, sniff, without_bom
from tmpatch.locations import describe, parts
from tmpatch.report import printable

_UNNAMED_BUFFER = "-"
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Diagnostic:
    location: str
    """`file:line:column` where the IR has that, else a node's name."""
    severity: str
    message: str

    def __str__(self) -> str:
        message = self.message[:_LONGEST_MESSAGE] + "..." * (len(self.message) > _LONGEST_MESSAGE)
        lines = "\n".join(map(printable, message.rstrip().split("\n")))
        return f"{printable(self.location)}: {self.severity}: {lines}"


class InvalidMlir(InvalidModel):
    """The parser or the verifier refused the input."""

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = list(diagnostics)


def convert_diagnostics(reported: Iterable[ir.DiagnosticInfo], name: str) -> list[Diagnostic]:
    """MLIR's diagnostics, each followed by its notes. `name` stands in for a missing location."""
    converted = []
    for diagnostic in reported:
        severity = str(diagnostic.severity).rpartition(".")[2].lower()
        converted.append(
            Diagnostic(_describe_location(diagnostic.location, name), severity, _message(diagnostic))
        )
        converted += convert_diagnostics(diagnostic.notes, name)
    return converted


def _message(diagnostic: ir.DiagnosticInfo) -> str:
    try:
        return str(diagnostic.message)
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")


def _describe_location(location: ir.Location, name: str) -> str:
    found = list(parts(location))
    for part in found:
        if isinstance(part, ir.FileLineColLoc):
            file = name if part.filename == _UNNAMED_BUFFER else part.filename
            return f"{file}:{part.start_line}:{part.start_col}"
    return describe(found[0]) if found else name


def parse(source: str | os.PathLike[str] | bytes, context: ir.Context | None, name: str | None) -> ir.Module:
    if isinstance(source, str | os.PathLike):
        name, source = name or os.fspath(source), bytes(read_file(source))
    name = name or "<input>"
    kind = sniff(source, name)
    if kind not in ("mlir", "bytecode"):
        raise InvalidModel(f"{name} is not MLIR")
    content, context = without_bom(source), context or new_context()
    load_dialects(context)
    context.allow_unregistered_dialects |= (
        b".parameter.named<" in content or b"workgroup.id" in content or b"optimization_barrier" in content
    )  # IREE's own ops
    try:
        module = ir.Module.parse(content, context)
    except ir.MLIRError as error:
        if kind == "mlir":
            diagnostics = convert_diagnostics(error.error_diagnostics, name)
        else:  # The bindings abort on a name in a location that damage has left as no UTF-8.
            diagnostics = [Diagnostic(name, "error", _message(each)) for each in error.error_diagnostics]
        errors = [str(diagnostic) for diagnostic in diagnostics if diagnostic.severity == "error"]
        raise InvalidMlir(errors[0] if errors else f"{name} is not valid MLIR", diagnostics) from None
    except (UnicodeDecodeError, RuntimeError):  # The bindings cannot pass on an error that is not UTF-8.
        raise InvalidMlir(f"{name} is corrupt: MLIR's parser refuses it") from None
    if kind == "mlir":
        _name_locations(module, name)
    return module


def _name_locations(module: ir.Module, name: str) -> None:
    """The bindings cannot name the buffer that they parse."""
    context = module.context
    file = name.encode(errors="backslashreplace").decode()

    def rename(op: ir.Operation) -> ir.WalkResult:
        location = op.location
        if isinstance(location, ir.FileLineColLoc) and location.filename == _UNNAMED_BUFFER:
            op.location = ir.Location.file(file, location.start_line, location.start_col, context=context)
        return ir.WalkResult.ADVANCE

    module.operation.walk(rename)
