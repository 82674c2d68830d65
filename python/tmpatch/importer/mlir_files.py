"""Parsing MLIR text and bytecode, which may be damaged."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch.errors import InvalidModel
from tmpatch.graph.context import load_dialects, new_context
from tmpatch.importer.formats import as_utf8, read_file, sniff
from tmpatch.importer.iree_globals import has_external_weights, in_generic_form
from tmpatch.importer.rehearsal import rehearse_parse
from tmpatch.private_apis import register_stablehlo_dialect
from tmpatch.report import printable

_UNNAMED_BUFFER = "-"
_LONGEST_MESSAGE = 2000
_FILE_POSITION = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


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
        try:
            message = str(diagnostic.message)
        except UnicodeDecodeError as error:
            message = error.object.decode(errors="backslashreplace")
        converted.append(Diagnostic(_describe_location(diagnostic.location, name), severity, message))
        converted += convert_diagnostics(diagnostic.notes, name)
    return converted


def _describe_location(location: ir.Location, name: str) -> str:
    text = str(location)
    if position := _FILE_POSITION.search(text):
        file = name if position[1] == _UNNAMED_BUFFER else _unescape(position[1])
        return f"{file}:{position[2]}:{position[3]}"
    quoted = _QUOTED.search(text)
    return _unescape(quoted[1]) if quoted else name


def _unescape(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 16)]) if escape[1] else b"\\"

    return re.sub(rb"\\([0-9A-F]{2})|\\\\", byte, text.encode()).decode(errors="backslashreplace")


def parse(source: str | os.PathLike[str] | bytes, context: ir.Context | None, name: str | None) -> ir.Module:
    if isinstance(source, str | os.PathLike):
        name, source = name or os.fspath(source), bytes(read_file(source))
    name = name or "<input>"
    kind = sniff(source, name)
    if kind not in ("mlir", "bytecode"):
        raise InvalidModel(f"{name} is not MLIR")
    content = as_utf8(source)
    if kind == "mlir" and has_external_weights(content):
        content = in_generic_form(content)
    context = _prepared(context or new_context(), content)

    def parse_and_print() -> None:
        # The caller's context may have threads, which a fork does not inherit.
        scratch = _prepared(new_context(), content)
        scratch.allow_unregistered_dialects = context.allow_unregistered_dialects
        module = ir.Module.parse(content, scratch)
        # Some damage to bytecode only shows once an attribute is read.
        if kind == "bytecode":
            module.operation.get_asm(binary=True, enable_debug_info=True, large_elements_limit=1024)

    rehearse_parse(parse_and_print, name, len(content))
    try:
        module = ir.Module.parse(content, context)
    except ir.MLIRError as error:
        diagnostics = convert_diagnostics(error.error_diagnostics, name)
        errors = [str(diagnostic) for diagnostic in diagnostics if diagnostic.severity == "error"]
        raise InvalidMlir(errors[0] if errors else f"{name} is not valid MLIR", diagnostics) from None
    except (UnicodeDecodeError, RuntimeError):  # The bindings cannot pass on an error that is not UTF-8.
        raise InvalidMlir(f"{name} is corrupt: MLIR's parser refuses it") from None
    if kind == "mlir":
        _name_locations(module, name)
    return module


def _prepared(context: ir.Context, content: bytes) -> ir.Context:
    load_dialects(context)
    if has_external_weights(content):
        context.allow_unregistered_dialects = True
    if b"stablehlo" in content:
        register_stablehlo_dialect(context)
    return context


def _name_locations(module: ir.Module, name: str) -> None:
    """The bindings cannot name the buffer that they parse."""
    context = module.context
    file = name.encode(errors="backslashreplace").decode()
    unnamed = f'loc("{_UNNAMED_BUFFER}":'

    def rename(op: ir.Operation) -> ir.WalkResult:
        location = op.location
        if isinstance(location, ir.FileLineColLoc) and str(location).startswith(unnamed):
            op.location = ir.Location.file(file, location.start_line, location.start_col, context=context)
        return ir.WalkResult.ADVANCE

    module.operation.walk(rename)
