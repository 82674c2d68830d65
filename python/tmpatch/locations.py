"""The node names and file positions that an MLIR location holds."""

from __future__ import annotations

from collections.abc import Iterator

from torch_mlir import ir


def places(location: ir.Location) -> tuple[str, ...]:
    """Every name and `file:line:column` in a location, outermost first."""
    return tuple(map(describe, parts(location)))


def places_in_text(text: str) -> tuple[str, ...]:
    """Likewise, from the `loc(...)` that another tool has printed. Empty if that needs the tool's own dialects."""
    with ir.Context(load_on_create_dialects=[]):
        try:
            return places(ir.Module.parse(f"module {{}} {text or 'loc(unknown)'}").operation.location)
        except ir.MLIRError:
            return ()


def parts(location: ir.Location) -> Iterator[ir.NameLoc | ir.FileLineColLoc]:
    if type(location) is ir.Location:  # A diagnostic's comes without its subclass.
        location = ir.Location.from_attr(location.attr, location.context)
    if isinstance(location, ir.NameLoc):
        yield location
        yield from parts(location.child_loc)
    elif isinstance(location, ir.FileLineColLoc):
        yield location
    elif isinstance(location, ir.FusedLoc):
        for each in location.locations:
            yield from parts(each)
    elif isinstance(location, ir.CallSiteLoc):
        yield from parts(location.callee)
        yield from parts(location.caller)


def describe(part: ir.NameLoc | ir.FileLineColLoc) -> str:
    if isinstance(part, ir.NameLoc):
        return str(part.name_str)
    return f"{part.filename}:{part.start_line}:{part.start_col}"
