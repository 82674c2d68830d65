"""Turns tensor ops into calls of our own kernels, and leaves the others to IREE.

An op that only moves elements becomes a view, which a kernel reads in place. Elementwise ops gather into an
expression, which is computed at the end of the heavy op before it, or else by a kernel of its own.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from tmpatch import Call, Function, Tensor, ops
from tmpatch.targets import FOLD_LIMIT, Value
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, Number, Pending, copied, stored
from tmpatch_passes.targets.iree_cpu.fusion.heavy import KERNEL
from tmpatch_passes.targets.iree_cpu.fusion.moves import MOVES, broadcast, joined, padded, relabelled
from tmpatch_passes.targets.iree_cpu.fusion.reductions import reduced
from tmpatch_passes.targets.iree_cpu.fusion.views import Factor, View
from tmpatch_passes.targets.iree_cpu.kernels.functions import ON_ANY_TYPE, ON_FLOAT32
from tmpatch_passes.targets.iree_cpu.kernels.launch import Result

TYPES = (ops.F32, ops.F16, ops.I8, ops.U8, ops.I16, ops.I32, ops.I64, ops.BOOL)
_RESHAPES = {
    "aten.view",
    "aten.unsqueeze",
    "aten.squeeze.dim",
    "aten.unflatten.int",
    "prims.collapse",
    "prims.split_dim",
}
_REDUCTIONS = {
    "aten.sum.dim_IntList": "sum",
    "aten.mean.dim": "mean",
    "aten.max.dim": "max",
    "aten.min.dim": "min",
}
_JOINS = ("aten.cat", "aten.constant_pad_nd")
_RANGE, _SIZE, _CAST = "aten.arange.start_step", "prim.NumToTensor.Scalar", "tensor_static_info_cast"
_SHORT_SUM = 64


def fuse_into_kernels(function: Function) -> None:
    regions = dict.fromkeys(function.calls(), function.region)
    taken = {call for call in regions if _is_for_a_kernel(call, function)}
    inlined, fusion = _inlined(function, regions, taken), _Fusion()
    locations: dict[Value, list[Any]] = {}
    for call in function.calls():
        if call not in taken:
            continue
        behind = list(dict.fromkeys(place for x in call.tensors for place in locations.get(x.value, ())))
        if not behind or call.name not in _RESHAPES:
            behind.append(function.location)
        if behind != [function.location]:
            function.credit(behind)
        y, form = call.result, fusion.form_of(call)
        is_read_by_others = any(user not in taken for user in function.users(y))
        if isinstance(form, Expression) and not form.is_of_numbers and call not in inlined:
            form = View.of(stored(form))
        elif isinstance(form, View) and is_read_by_others and not form.is_whole and form.constant() is None:
            form = copied(form)
        fusion.forms[y.value] = form
        if isinstance(form, Expression) and not form.is_of_numbers:
            locations[y.value] = behind
        whole = form.base if isinstance(form, View) and form.is_whole else None
        if is_read_by_others and whole is not None and all(x.value is not whole.value for x in call.tensors):
            unused = [ops.full(each.shape, 0, each.dtype) for each in call.results[1:]]
            function.replace(call, [whole.reshape(y.shape), *unused])
            fusion.forms[y.value.final] = form


def _function_of(call: Call) -> str | None:
    """The name of an elementwise op, if kernels have it."""
    name = call.name.removeprefix("aten.").partition(".")[0]
    is_float = call.result.dtype is ops.F32
    if name == "div" and (
        call.name.endswith("mode") or any(x.dtype is not call.result.dtype for x in call.tensors)
    ):
        return None
    if name == "div" and not (is_float or call.result.dtype in (ops.I32, ops.I64)):
        return None
    if name in ON_ANY_TYPE or (is_float and name in (*ON_FLOAT32, "addcmul")):
        return name
    return None


def _is_for_a_kernel(call: Call, function: Function) -> bool:
    if call.name in (KERNEL, _SIZE):
        return True
    tensors, y = (*call.tensors, *call.results), call.result
    if any(x.dtype.storage not in TYPES or 0 in x.shape for x in tensors):
        return False
    if call.name in _REDUCTIONS:
        x = call.tensors[0]
        is_long = x.dtype in (ops.I32, ops.I64) and not (isinstance(x.size, int) and x.size <= _SHORT_SUM)
        return (x.dtype is ops.F32 or is_long) and not any(map(function.users, call.results[1:]))
    # A few integers are mostly sizes, which IREE computes without any kernel.
    if not y.dtype.is_float and isinstance(y.size, int) and y.size <= FOLD_LIMIT:
        return False
    if call.name in MOVES and len(call.tensors) > 1:
        return len(call.tensors) == 2 and call.tensors[1].size != 1
    return call.name in (*_RESHAPES, *MOVES, *_JOINS, _RANGE) or _function_of(call) is not None


def _inlined(function: Function, regions: dict[Call, Hashable], taken: set[Call]) -> set[Call]:
    """The ops whose results are never stored, since all their users end up in one kernel."""
    kernels: dict[Call, Call] = {}

    def kernel_of(user: Call | None, call: Call) -> Call | None:
        if user is None or user not in taken or regions[user] != regions[call]:
            return None
        if user.name == KERNEL:
            heavy, first, *_ = user.arguments
            takes_it = heavy.takes_expression and first.value is call.result.value
            return user if takes_it and all(x.value is not first.value for x in user.tensors[1:]) else None
        if user.name in (*_REDUCTIONS, *_JOINS):
            return user
        is_one_to_one = user.name in _RESHAPES or (
            _function_of(user) and user.result.size == call.result.size
        )
        return kernels.get(user, user) if is_one_to_one or user.name == _CAST else None

    for call in reversed(regions):
        if call in taken:
            found = {kernel_of(user, call) for user in function.users(call.result)}
            if len(found) == 1 and (kernel := found.pop()) is not None:
                kernels[call] = kernel
    return set(kernels)


class _Fusion:
    def __init__(self) -> None:
        self.forms: dict[Value, View | Expression] = {}

    def form_of(self, call: Call) -> View | Expression:
        y, (x, *others) = call.result, call.arguments
        dtype = y.dtype.storage
        if call.name == KERNEL:
            return self._heavy(call)
        if call.name == _SIZE:
            return Expression.of(Number(x, dtype))
        if call.name == _RANGE:
            return View(None, x, (Factor(y.size, others[1]),), y.shape, dtype)
        if call.name in _RESHAPES or (call.name == _CAST and isinstance(self._form(x), Expression)):
            return self._form(x).reshaped(y.shape)
        if call.name in MOVES:
            view, *arguments = call.mapped(self._view)
            return MOVES[call.name](view, y.shape, *arguments)
        if call.name in _REDUCTIONS:
            axes = others[0] if isinstance(others[0], list) else others[:1]
            return View.of(reduced(self._expression(x), axes, _REDUCTIONS[call.name], y.shape))
        if call.name == "aten.cat":
            return joined(list(map(self._expression, x)), others[0], Result(y.shape, dtype))
        if call.name == "aten.constant_pad_nd":
            return padded(self._expression(x), *others).views[0].reshaped(y.shape)
        form = self._form(x)
        if call.name == "aten.to.dtype" and (x.dtype, dtype) == (ops.F16, ops.F32) and _is_weight(form):
            return replace(form, dtype=dtype)
        return self._elementwise(call)

    def _heavy(self, call: Call) -> View | Expression:
        y = call.result
        heavy, *operands = call.mapped(
            lambda x: (
                self._expression(x)
                if call.arguments[0].takes_expression and x is call.arguments[1]
                else self._view(x)
            )
        )
        alone = Expression.of(Pending(heavy.launch, operands, y.shape, y.dtype))
        return alone if heavy.is_finished else View.of(stored(alone))

    def _elementwise(self, call: Call) -> Expression:
        """If that would be too much for one kernel, operands are stored first, the later ones before the earlier."""
        for x in reversed(call.tensors):
            if (result := self._applied(call)).fits_a_kernel():
                return result
            if isinstance(self._form(x), Expression):
                self._view(x)
        result = self._applied(call)
        return (
            result
            if result.fits_a_kernel()
            else result.with_stored([x for x in result.views if not x.is_dense])
        )

    def _applied(self, call: Call) -> Expression:
        y, name = call.result, _function_of(call)
        assert name is not None

        def operand(x: Any) -> Expression | None:
            if not isinstance(x, Tensor):
                return (
                    None if x is None else Expression.of(Number(float(x) if y.dtype.is_float else x, y.dtype))
                )
            form = self._expression(x)
            if form.is_of_numbers or x.size == y.size:
                return form
            return Expression.of(broadcast(self._view(x), y.shape))

        def applied(function: str, *operands: Expression | None) -> Expression:
            return Expression.applied(function, operands, y, y.dtype.storage)

        if name == "to":
            return applied(name, operand(call.arguments[0]))
        operands = list(map(operand, call.arguments))
        if name == "addcmul":
            return applied("add", operands[0], applied("mul", *operands[1:3]))
        if name in ("add", "sub"):
            a, b, alpha = operands
            return applied(name, a, b if call.arguments[2] == 1 else applied("mul", b, alpha))
        return applied(name, *operands)

    def _form(self, x: Tensor) -> View | Expression:
        form = self.forms.get(x.value)
        if form is None:
            return View.of(x)
        return (
            relabelled(form, x.shape)
            if isinstance(form, View) and len(form.shape) == x.rank
            else form.reshaped(x.shape)
        )

    def _expression(self, x: Tensor) -> Expression:
        form = self._form(x)
        if isinstance(form, Expression):
            return form
        if form.is_uniform and (load := replace(form, factors=(), shape=()).constant()):
            number = load().item() if not form.dtype.is_float else float(load().item())
            return Expression.of(Number(number, form.dtype)).reshaped(x.shape)
        return Expression.of(form)

    def _view(self, x: Tensor) -> View:
        form = self._form(x)
        if isinstance(form, View):
            return form
        view = View.of(stored(form))
        if not form.is_of_numbers:  # which may have users in other regions
            self.forms[x.value] = view
        return view


def _is_weight(form: View | Expression) -> bool:
    return isinstance(form, View) and form.constant() is not None
