"""What `tmpatch-opt` does with its arguments: read, run each step, report, write."""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import kept_nodes_hidden, write_module
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import import_and_rewrite, rewrite
from tmpatch.errors import RewriteError, TmpatchError
from tmpatch.files import atomic_write, is_stream
from tmpatch.graph.context import new_context
from tmpatch.importer import parse_mlir, protect_model, sniff
from tmpatch.importer.formats import read_file, without_bom
from tmpatch.importer.mlir_files import Diagnostic, InvalidMlir, convert_diagnostics
from tmpatch.opt.dumps import Dumps
from tmpatch.opt.expectations import mismatches
from tmpatch.opt.output import write_to_file
from tmpatch.opt.pass_options import PassOptions
from tmpatch.opt.passes import Step, list_passes, plan_steps
from tmpatch.private_apis import skip_python_op_classes
from tmpatch.report import Report
from tmpatch.rewrite.registry import WHOLE_PACK, Plugin, load_rules

_SHORT_FILE = 4096
_NEWEST_BYTECODE = 6
_SPLIT_MARKER = re.compile(rb"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)


def run(args: argparse.Namespace, destination: str) -> int:
    """`destination` is a stream, or a scratch file that the caller keeps only on success."""
    if args.list_passes:
        print(list_passes(_loaded_rules(args)))
        return 0
    skip_python_op_classes()
    driver = _Driver(args)
    modules = driver.process_input()
    driver.write([module for module in modules if module is not None], destination)
    if args.mlir_timing:
        driver.print_timing()
    return int(driver.failed)


def _loaded_rules(args: argparse.Namespace) -> list[Plugin]:
    return [rule for path in args.load_rules for rule in load_rules(path)]


class _Driver:
    def __init__(self, args: argparse.Namespace) -> None:
        self.failed = False
        self._args = args
        self._name = "<stdin>" if args.input == "-" else args.input
        self._rules = _loaded_rules(args)
        names = ("dims", "input_shapes", "constants", "data_dir", "independent_dims", "guards", "strict")
        shared = {name: getattr(args, name) for name in names}
        self._options = Options(rules=self._rules, **shared)
        self._seconds: dict[str, float] = defaultdict(float)
        self._diagnostics: list[Diagnostic] = []
        self._context = new_context()
        self._context.allow_unregistered_dialects = args.allow_unregistered_dialect
        self._context.attach_diagnostic_handler(self._collect)
        self._has_kept_nodes = False
        common = PassOptions(args.target, tuple(args.keep), tuple(args.expand))
        self._steps = plan_steps(args.pass_pipeline, common, self._rules, self._context)
        self._printing = {
            "large_elements_limit": args.mlir_elide_elementsattrs_if_larger,
            "large_resource_limit": args.mlir_elide_resource_strings_if_larger,
            "enable_debug_info": args.mlir_print_debuginfo,
            "print_generic_op_form": args.mlir_print_op_generic,
            "use_local_scope": args.mlir_print_local_scope,
        }
        self._dumps = Dumps(args, self._steps, self._printing)
        for step in self._steps:
            if step.stock:
                step.stock.enable_verifier(args.verify_each)

    def process_input(self) -> list[ir.Module | None]:
        """One module for each piece of the input, or None where it had errors."""
        args = self._args
        data = memoryview(sys.stdin.buffer.read()) if args.input == "-" else read_file(args.input)
        if (
            not bytes(data[:_SHORT_FILE]).strip()
            and len(data) < _SHORT_FILE
            and not self._name.endswith((".onnx", ".onnxtxt"))
        ):
            data = memoryview(b"module {}")
        kind = sniff(data, self._name)
        if not kind.startswith("onnx") and (args.dims or args.input_shapes):
            raise TmpatchError(f"--dim and --input-shape need an ONNX model, but {self._name} is MLIR")
        if not kind.startswith("onnx") and (args.constants or args.data_dir):
            raise TmpatchError(f"--constant and --data-dir need an ONNX model, but {self._name} is MLIR")
        if kind.startswith("onnx"):
            protect_model(
                args.input if os.path.isfile(args.input) else bytes(data), [args.output], args.data_dir
            )
        if kind == "onnx":
            source = args.input if args.input != "-" and os.path.isfile(args.input) else bytes(data)
            return [self._process(source, is_onnx=True, comments=b"")]
        if kind == "bytecode":
            return [self._process(bytes(data), is_onnx=False, comments=b"")]
        text = without_bom(bytes(data))
        if kind == "onnxtxt" and args.split_input_file:
            return [self._process(piece, is_onnx=True, comments=piece) for piece in _split(text, b"#")]
        if kind == "onnxtxt":
            source = args.input if args.input != "-" and os.path.isfile(args.input) else text
            return [self._process(source, is_onnx=True, comments=text)]
        pieces = _split(text) if args.split_input_file else [text]
        return [self._process(piece, is_onnx=False, comments=piece) for piece in pieces]

    def write(self, modules: list[ir.Module], destination: str) -> None:
        bytecode, version = self._args.emit_bytecode, self._args.emit_bytecode_version
        options = {"desired_version": version} if bytecode else self._printing
        if version is not None and version > _NEWEST_BYTECODE:
            raise TmpatchError(f"the newest version of bytecode is {_NEWEST_BYTECODE}, not {version}")
        if bytecode and len(modules) > 1:
            raise TmpatchError("--emit-bytecode writes one module, but --split-input-file gave several")
        if bytecode and destination == "-" and sys.stdout.isatty():
            raise TmpatchError("bytecode is not for a terminal; give -o, or redirect the output")
        with self._timed("output"):
            if len(modules) == 1 and not is_stream(destination):
                write_to_file(modules[0], destination, bytecode, options)
                return
            with atomic_write(destination) if is_stream(destination) else open(destination, "wb") as file:
                for index, module in enumerate(modules):
                    file.write(b"\n// -----\n" if index else b"")
                    write_module(module, file, bytecode, options)

    def print_timing(self) -> None:
        total = sum(self._seconds.values())
        lines = ["Execution time report", "  ----Wall Time----  ----Name----"]
        for name, seconds in [*self._seconds.items(), ("Total", total)]:
            lines.append(f"  {seconds:8.4f} ({seconds / total:6.1%})  {name}")
        print("\n".join(lines), file=sys.stderr)

    def _process(self, source: str | bytes, is_onnx: bool, comments: bytes) -> ir.Module | None:
        self._diagnostics, self._has_kept_nodes = [], False
        module = None
        try:
            module = self._transform(source, is_onnx)
        except InvalidMlir as error:
            self._diagnostics += error.diagnostics or [Diagnostic(self._name, "error", str(error))]
        except RewriteError as error:
            self._diagnostics += [
                Diagnostic(blocker.node.location, "error", blocker.summary)
                for blocker in error.report.blockers
            ]
        except ir.MLIRError as error:
            self._diagnostics += convert_diagnostics(error.error_diagnostics, self._name) or [
                Diagnostic(self._name, "error", error.message)
            ]
        # This note would print a whole op, weights and all.
        shown = [d for d in self._diagnostics if not d.message.startswith("see current operation")]
        if self._args.verify_diagnostics:
            shown = mismatches(
                comments.decode(errors="replace"), self._name, shown, self._args.verify_diagnostics == "all"
            )
            self.failed |= bool(shown)
        else:
            self.failed |= module is None
        for diagnostic in shown:
            print(diagnostic, file=sys.stderr)
        return module

    def _transform(self, source: str | bytes, is_onnx: bool) -> ir.Module:
        if is_onnx:
            module, steps = self._import(source)
        else:
            with self._timed("parse"):
                module, steps = parse_mlir(source, self._context, self._name), self._steps
        for step in steps:
            with self._dumps.around(step, module):
                self._run_step(step, module)
        return module

    def _import(self, source: str | bytes) -> tuple[ir.Module, list[Step]]:
        """The module, and the steps that are still to run."""
        steps = self._steps
        if steps and steps[0].name == WHOLE_PACK:
            if self._dumps.prints_before(steps[0]):
                self._dumps.before(steps[0], self._import_typed(source))
            with self._timed(f"import and {WHOLE_PACK}"):
                module, report = import_and_rewrite(source, self._options_of(steps[0]), self._context)
            self._dumps.after(steps[0], module, failed=bool(report.blockers))
            self._finish_our_step(module, report)
            steps = steps[1:]
        else:
            with self._timed("import"):
                module = self._import_typed(source)
                module.operation.verify()
        return module, steps

    def _import_typed(self, source: str | bytes) -> ir.Module:
        module, report = import_and_rewrite(
            source, replace(self._options, strict=False), self._context, passes=()
        )
        warned = Report(warnings=report.warnings)  # What blocks a node is for the pass that would rewrite it.
        if self._options.strict:
            warned.refuse_warnings()
        self._warn(warned)
        return module

    def _run_step(self, step: Step, module: ir.Module) -> None:
        if step.stock:
            with self._timed(step.name), kept_nodes_hidden(module) if self._has_kept_nodes else nullcontext():
                step.stock.run(module.operation)
            return
        with self._timed(step.name):
            report = rewrite(module.operation, self._options_of(step), step.name)
        self._finish_our_step(module, report)

    def _options_of(self, step: Step) -> Options:
        chosen = step.options
        return replace(self._options, target=chosen.target, keep=chosen.keep, expand=chosen.expand)

    def _warn(self, report: Report) -> None:
        """Raises if nodes are blocked, which with --strict they are by a warning."""
        for lapse in report.warnings:
            warning = Diagnostic(lapse.node.location if lapse.node else self._name, "warning", lapse.summary)
            self._diagnostics += [warning] * (warning not in self._diagnostics)
        if report.blockers:
            raise RewriteError(report)

    def _finish_our_step(self, module: ir.Module, report: Report) -> None:
        self._has_kept_nodes |= bool(report.kept)
        self._diagnostics += [Diagnostic(r.node.location, "remark", r.summary) for r in report.remarks]
        self._warn(report)
        if self._args.verify_each:
            with self._timed("verify"):
                module.operation.verify()

    def _collect(self, diagnostic: ir.Diagnostic) -> bool:
        self._diagnostics += convert_diagnostics([diagnostic], self._name)
        return True

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += time.perf_counter() - start


def _split(text: bytes, comment: bytes = b"//") -> Iterator[bytes]:
    """Each piece is padded to keep its line numbers, and is never blank, which would be an error."""
    lines_before = 0
    for piece in _SPLIT_MARKER.split(text):
        yield (comment + b"\n") * lines_before + piece + b"\n" + comment
        lines_before += piece.count(b"\n")
