"""Models on which IREE is silently wrong, or was."""

from pathlib import Path

import numpy as np
import pytest
from torch_mlir import ir

import tmpatch
from e2e.harness import as_model, make_case
from tmpatch.backends.iree import tools
from tmpatch.backends.iree.compiler import compile_to_file
from tmpatch.backends.iree.flags import NO_EVALUATION
from tmpatch.backends.iree.miscompiles import mixes_up_constants
from tmpatch.backends.iree.registers import is_understood, reads_what_it_overwrote
from tmpatch.backends.iree.runtime import Program
from tmpatch.backends.mlir.pipeline import stock_context, stock_import
from tmpatch.targets.backend import LoweringError

pytest.importorskip("iree.compiler")

TRIANGLE = "g (float[20,20] x) => (float[20,20] y) { p = MatMul(x, x) y = Trilu(p) }"
LOOKUP = """g (float[20,20] x, float[30,20] table, int64[20] ids) => (float[20,20] y) {
    p = MatMul(x, x) rows = Gather(table, ids) y = Add(p, rows) }"""
CAUSAL = "g (float[1,2,L,4] x) => (float[1,2,L,4] y) { y = Attention<is_causal=1>(x, x, x) }"


@pytest.mark.parametrize("text", [TRIANGLE, LOOKUP, CAUSAL], ids=["triangle", "lookup", "causal"])
def test_an_op_of_positions_after_a_product(text):
    case = make_case(text, opset=23, dims={"L": 21} if text is CAUSAL else None)
    (y,) = tmpatch.Session(case.model, verify=False).run(None, case.feeds)
    np.testing.assert_allclose(y, case.expected[0], rtol=1e-4, atol=1e-5)


def test_short_batches_cut_from_rows_before_a_product():
    case = make_case("""g (float[26,24] x, float[2,13,8] keys) => (float[2,13,13] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {8}, int64[3] shape = {2, 13, 8}, float c = {0.7}> {
        part = Slice(x, zero, end, one) scaled = Mul(part, c) queries = Reshape(scaled, shape)
        columns = Transpose<perm=[0,2,1]>(keys) y = MatMul(queries, columns) }""")
    (y,) = tmpatch.Session(case.model, verify=False).run(None, case.feeds)
    np.testing.assert_allclose(y, case.expected[0], rtol=1e-4, atol=1e-5)


def test_constants_that_one_kernel_computes(tmp_path):
    model = as_model("""g (float[2,3] x) => (float[2,3] y) <int64[1,2] i = {1, 0}, float[1,2] u = {7, 8}> {
        y = ScatterElements(x, i, u) }""")
    flags = compile_to_file(stock_import(model), tmp_path / "m.vmfb")
    program = Program((tmp_path / "m.vmfb").read_bytes(), threads=1)
    (y,) = program.call("g", [np.zeros((2, 3), np.float32)], [np.dtype(np.float32)])
    assert y.tolist() == [[0, 8, 0], [7, 0, 0]]
    assert NO_EVALUATION not in flags


def test_a_jump_that_overwrites_half_of_a_wide_register_is_refused(tmp_path):
    source = """func.func @doubled(%a: i32, %b: i64, %count: i64) -> (i32, i64) {
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %y:2 = scf.for %i = %zero to %count step %one iter_args(%narrow = %a, %wide = %b) -> (i32, i64) : i64 {
        %next_wide = arith.addi %wide, %wide : i64
        %next_narrow = arith.addi %narrow, %narrow : i32
        scf.yield %next_narrow, %next_wide : i32, i64
      }
      return %y#0, %y#1 : i32, i64
    }"""
    with pytest.raises(LoweringError, match="would overwrite a value"):
        compile_to_file(ir.Module.parse(source, stock_context()), tmp_path / "m.vmfb")


@pytest.mark.parametrize(
    ("copies", "is_wrong"),
    [
        ("%i6->%i2, %i7->%i3, %i3->%i0", True),
        ("%i3->%i0, %i6->%i2, %i7->%i3", False),
        ("%i2->%i8, %i3->%i2, %i8->%i3", False),
    ],
    ids=["overwritten", "read in time", "swapped"],
)
def test_copies_of_a_jump(copies, is_wrong):
    code = f"%i6:7 = vm.ext.i32.i64.s %i3\nvm.br ^bb1({copies})"
    assert reads_what_it_overwrote(code) is is_wrong


@pytest.mark.parametrize(
    ("jump", "is_known"),
    [
        ("vm.cond_br %i8, ^bb1(%i6->%i2, %R1->%r0), ^bb2()", True),
        ("vm.br ^bb1(%i2 = %i6)", False),
        ("vm.br ^bb1(%i6:7->%i2:3)", False),
        ("vm.jump ^bb1(%i6->%i2)", False),
    ],
)
def test_a_disassembly_in_another_syntax_is_not_passed(jump, is_known):
    assert is_understood(f"vm.module\nvm.func @f() {{\n^bb0:\n  {jump}\n}}") is is_known


def test_a_kernel_in_another_syntax_is_not_passed(tmp_path):
    (tmp_path / "module__initializer_0.mlir").write_text("%0 = hal.interface.buffer : tensor<2xf32>")
    with pytest.raises(tmpatch.TmpatchError, match="cannot be checked"):
        mixes_up_constants(tmp_path)


def test_only_the_release_of_the_cap_compiles(monkeypatch, tmp_path):
    assert (
        f"iree-base-compiler>={tools.TESTED_RELEASE},"
        in (Path(__file__).parents[1] / "pyproject.toml").read_text()
    )
    monkeypatch.setattr(tools, "version", lambda _: "3.11.0")
    with pytest.raises(tmpatch.TmpatchError, match=r"not those of 3\.11"):
        tmpatch.compile(as_model(TRIANGLE), tmp_path / "m.vmfb")
