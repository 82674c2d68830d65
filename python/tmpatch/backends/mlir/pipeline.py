"""Stock torch-mlir's importer and pipelines. Nothing here repairs anything."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tmpatch.errors import TmpatchError
from tmpatch.graph.context import load_dialects
from tmpatch.graph.node import KEPT
from tmpatch.locations import places
from tmpatch.private_apis import register_torch_dialect
from tmpatch.targets.backend import Backend, Complaint, LoweringError

if TYPE_CHECKING:
    import onnx

# Stock's converter passes over an op whose name does not begin with "onnx.".
_HIDDEN = "kept."
_LONGEST_MESSAGE = 400


def stock_context(*, casts: bool = False) -> ir.Context:
    """A context as stock's Python users have it. It starts no threads, so it is safe to fork.

    `casts` adds the torch_c dialect, which `torch-mlir-opt` has and hand-written MLIR may use.
    """
    context = ir.Context()
    context.enable_multithreading(False)
    register_torch_dialect(context)
    if casts:
        load_dialects(context)
    return context


def stock_import(model: onnx.ModelProto, context: ir.Context | None = None) -> ir.Module:
    """What `torch-mlir-import-onnx` makes of a model."""
    import onnx.shape_inference
    from torch_mlir.extras import onnx_importer

    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    module = info.create_module(context=context or stock_context())
    onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    module.operation.verify()
    return module


def to_bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


class _Sink:
    """Holds a write error back, since an exception must not unwind through MLIR."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        if self.error is None:
            try:
                self._file.write(data)
            except OSError as error:
                self.error = error


def write_module(
    module: ir.Module, file: IO[bytes] | str, bytecode: bool, printing: Mapping[str, Any] | None = None
) -> None:
    """To an open file, or to a path, which MLIR writes by itself."""
    sink = file if isinstance(file, str) else _Sink(file)
    if bytecode:
        module.operation.write_bytecode(sink, (printing or {}).get("desired_version"))
    else:
        module.operation.print(file=sink, binary=True, assume_verified=True, **printing or {})
    if isinstance(sink, _Sink) and sink.error:
        raise sink.error


def hand_over(module: ir.Module, context: ir.Context | None = None) -> ir.Module:
    """A copy in a context that tmpatch never touched, as another tool would read it."""
    context = context or stock_context()
    context.allow_unregistered_dialects |= module.context.allow_unregistered_dialects
    return ir.Module.parse(to_bytecode(module), context)


def lower_to_torch(module: ir.Module, passes: str) -> None:
    """Convert the ONNX ops in place, all but the kept ones, or raise `LoweringError`."""
    with kept_nodes_hidden(module):
        run_passes(module, passes)
    require_converted(module)


def opt_command(path: str, passes: str) -> list[str]:
    return ["torch-mlir-opt", path, f"--pass-pipeline=builtin.module({passes})"]


def kept_ops(module: ir.Module) -> list[ir.Operation]:
    """The nodes that stay for the user's own back end."""
    return [op for op in find_ops(module, "torch.operator") if KEPT in op.attributes]


@contextmanager
def kept_nodes_hidden(module: ir.Module) -> Iterator[None]:
    """Stock converts every op that it knows, so the kept ones go under another name meanwhile."""

    def rename(spell: Callable[[str], str]) -> int:
        ops = kept_ops(module)
        for op in ops:
            op.attributes["name"] = ir.StringAttr.get(spell(op.attributes["name"].value), module.context)
        return len(ops)

    hidden = rename(lambda name: _HIDDEN + name)
    try:
        yield
    finally:
        if hidden:
            rename(lambda name: name.removeprefix(_HIDDEN))


def require_none_kept(module: ir.Module, backend: Backend) -> None:
    if not backend.takes_kept_nodes and (kept := kept_ops(module)):
        raise LoweringError([Complaint(kept_cause(backend), places(op.location)) for op in kept])


def kept_cause(backend: Backend) -> str:
    return f"it is kept for your own back end, so it cannot go on to {backend.name}"


def parse_passes(pipeline: str, context: ir.Context) -> PassManager:
    return PassManager.parse(f"builtin.module({pipeline})", context=context)


def run_passes(module: ir.Module, passes: str | PassManager) -> None:
    manager = parse_passes(passes, module.context) if isinstance(passes, str) else passes
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        complaints = [Complaint(one_line(d.message), places(d.location)) for d in error.error_diagnostics]
        raise LoweringError(complaints or [Complaint("a pass failed without a message")]) from None


def require_converted(module: ir.Module) -> None:
    """Stock's converter succeeds on an op that it has never heard of, and leaves it in place."""
    complaints = [
        Complaint(f"no converter for {op.attributes['name'].value}", places(op.location))
        for op in find_ops(module, "torch.operator")
        if KEPT not in op.attributes
    ]
    if complaints:
        raise LoweringError(complaints)


def find_ops(root: ir.Module | ir.OpView, name: str) -> list[ir.Operation]:
    return [op for op in all_ops(root) if op.name == name]


def all_ops(root: ir.Module | ir.Operation) -> list[ir.Operation]:
    """Nested ones and the root included. Iterating over blocks would import every dialect's Python classes."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit)
    return found


def empty_module(context: ir.Context) -> ir.Module:
    return ir.Module.create(ir.Location.unknown(context))


def functions(module: ir.Module) -> list[ir.OpView]:
    return [op for op in module.body.operations if op.operation.name == "func.func"]


def public_functions(module: ir.Module) -> list[ir.OpView]:
    return [function for function in functions(module) if "sym_visibility" not in function.attributes]


def entry_function(module: ir.Module) -> ir.OpView:
    for function in public_functions(module):
        return function
    raise TmpatchError("the module has no public function")


def one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "..."
