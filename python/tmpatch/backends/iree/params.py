"""Moving a module's weights into an IREE parameter archive, in the form that `iree-import-onnx` gives."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch.backends.iree.model import default_archive
from tmpatch.backends.iree.tools import require_iree
from tmpatch.backends.mlir.pipeline import all_ops, one_line
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath, atomic_path, is_stream
from tmpatch.graph import constants
from tmpatch.graph.dtype import BY_MLIR_NAME, I64, DType
from tmpatch.locations import places

DEFAULT_SCOPE = "model"
DEFAULT_THRESHOLD = 100

_VALUE_ATTRIBUTES = {
    "torch.operator": "torch.onnx.value",
    "torch.vtensor.literal": "value",
    "arith.constant": "value",
}
# These take any operand at run time. Another op's converter may need the values of a shape, axes or scales.
_TAKE_ANY_OPERAND = re.compile(r"onnx\.(Add|Sub|Mul|Div|MatMul|Gemm|Conv|ConvTranspose|\w+Normalization)")
_LONGEST_SETTING = 16


@dataclass(frozen=True)
class Externalizing:
    """Which constants leave the IR, and for where."""

    path: str
    scope: str = DEFAULT_SCOPE
    threshold: int = DEFAULT_THRESHOLD
    """The fewest elements of one that leaves."""
    save: bool = True


def plan_externalizing(
    wanted: bool, output: StrPath, path: StrPath | None, scope: str, threshold: int, save: bool
) -> Externalizing | None:
    if not wanted:
        if path:
            raise TmpatchError("--save-params-to goes with --externalize-params")
        return None
    if save:
        require_iree("runtime")
    if not path and save and is_stream(output):
        raise TmpatchError("--externalize-params needs a file: give -o or --save-params-to")
    path = os.fspath(path or default_archive(output))
    if is_stream(path) or os.path.realpath(path) == os.path.realpath(output):
        raise TmpatchError(f"the weights need a file of their own, not {path}")
    return Externalizing(path, scope, threshold, save)


@contextmanager
def staged_archive(plan: Externalizing | None) -> Iterator[str | None]:
    """A scratch file that becomes the archive if the block succeeds; None if there is none to write."""
    if plan and plan.save:
        with atomic_path(plan.path) as scratch:
            yield scratch
    else:
        yield None


def externalize(module: ir.Module, plan: Externalizing, archive: str | None) -> str:
    """Turn constants into loads of `util.global`s, and return their digest.

    This follows the rules, which may need the values.
    """
    module.context.allow_unregistered_dialects = True
    weights: dict[str, memoryview] = {}
    symbols = ir.SymbolTable(module.operation)
    start = ir.InsertionPoint.at_block_begin(module.body)
    keys: dict[ir.Attribute, str] = {}
    with module.context:
        for op in all_ops(module):
            if not (found := _weight(op, plan.threshold)):
                continue
            value, dtype, shape = found
            element = f"i{dtype.bits}" if dtype.is_integer else dtype.mlir
            tensor = ir.Type.parse(f"tensor<{'x'.join([*map(str, shape), str(element)])}>")
            if value not in keys:
                stem = key = re.sub(
                    r"[^\w./-]", "_", next(iter(places(op.location)), "weight"), flags=re.ASCII
                )
                if key in weights or key in symbols or key in ("", "main"):
                    key = f"{stem}#{len(weights)}"
                keys[value], weights[key] = key, constants.raw_bytes(value, dtype, shape)
                _declare(key, plan.scope, tensor, op.location, start)
            _load(keys[value], tensor, op)
    digest = hashlib.sha256()
    for key, data in weights.items():
        digest.update(f"{key} {data.nbytes} ".encode())
        digest.update(data)
    if archive:
        _save(weights, digest.hexdigest(), archive, plan.path)
    return digest.hexdigest()


def _weight(op: ir.Operation, threshold: int) -> tuple[ir.Attribute, DType, tuple[int, ...]] | None:
    name = _VALUE_ATTRIBUTES.get(op.name)
    if not name or name not in op.attributes:
        return None
    if op.name == "torch.operator" and op.attributes["name"].value != "onnx.Constant":
        return None
    value = op.attributes[name]
    tensor = value.type
    if not isinstance(tensor, ir.RankedTensorType):
        return None
    element, shape = str(tensor.element_type), tuple(tensor.shape)
    dtype = BY_MLIR_NAME.get(element) or BY_MLIR_NAME.get(f"s{element}")
    if (
        not dtype
        or dtype.is_narrow
        or dtype.kind in ("bool", "complex")
        or math.prod(shape) < max(threshold, 2)
    ):
        return None
    if len(shape) == 1 and (dtype is I64 or shape[0] <= _LONGEST_SETTING):
        users = [use.owner for use in op.result.uses]
        names = [user.attributes["name"].value for user in users if user.operation.name == "torch.operator"]
        if not all(map(_TAKE_ANY_OPERAND.fullmatch, names)):
            return None
    return value, dtype, shape


def _declare(key: str, scope: str, tensor: ir.Type, location: ir.Location, at: ir.InsertionPoint) -> None:
    name = ir.StringAttr.get(key)
    attributes = {
        "sym_name": name,
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(tensor),
        "initial_value": ir.Attribute.parse(
            f"#stream.parameter.named<{ir.StringAttr.get(scope)}::{name}> : {tensor}"
        ),
    }
    ir.Operation.create("util.global", attributes=attributes, loc=location, ip=at)


def _load(key: str, tensor: ir.Type, constant: ir.Operation) -> None:
    with ir.InsertionPoint(constant), constant.location:
        symbol = {"global": ir.FlatSymbolRefAttr.get(key)}
        value = ir.Operation.create("util.global.load", [tensor], attributes=symbol).result
        if constant.name != "arith.constant":
            value = ir.Operation.create("torch_c.from_builtin_tensor", [constant.result.type], [value]).result
    constant.result.replace_all_uses_with(value)
    constant.erase()


def _save(weights: dict[str, memoryview], digest: str, scratch: str, name: str) -> None:
    import iree.runtime as runtime

    # IREE writes through a mapping, and on a full disk that ends in SIGBUS.
    if shutil.disk_usage(scratch).free < sum(data.nbytes for data in weights.values()):
        raise TmpatchError(f"cannot write {name}: {os.strerror(errno.ENOSPC)}")
    index = runtime.ParameterIndex()
    for key, data in weights.items():
        index.add_buffer(key, data, metadata=digest)
    try:
        index.create_archive_file(scratch)
    except (RuntimeError, ValueError, IndexError) as error:
        raise TmpatchError(f"cannot write {name}: {one_line(str(error))}") from None
