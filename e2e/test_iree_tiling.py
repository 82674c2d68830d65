"""Models on which IREE's data tiling is silently wrong."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, make_case
from tmpatch.pipeline import LoweringError
from tmpatch.vmfb.compiler import compile_to_file
from tmpatch.vmfb.flags import OLDER_TILING, TILING

pytest.importorskip("iree.compiler")

TRIANGLE = "g (float[20,20] x) => (float[20,20] y) { p = MatMul(x, x) y = Trilu(p) }"
LOOKUP = """g (float[20,20] x, float[30,20] table, int64[20] ids) => (float[20,20] y) {
    p = MatMul(x, x) rows = Gather(table, ids) y = Add(p, rows) }"""
CAUSAL = "g (float[1,2,L,4] x) => (float[1,2,L,4] y) { y = Attention<is_causal=1>(x, x, x) }"


@pytest.mark.parametrize("text", [TRIANGLE, LOOKUP, CAUSAL], ids=["triangle", "lookup", "causal"])
def test_an_op_of_positions_after_a_product(text, tmp_path):
    case = make_case(text, opset=23, dims={"L": 21} if text is CAUSAL else None)
    result = tmpatch.compile(case.model, tmp_path / "m.vmfb")
    (y,) = tmpatch.Session(tmp_path / "m.vmfb").run(None, case.feeds)
    np.testing.assert_allclose(y, case.expected[0], rtol=1e-4, atol=1e-5)
    assert OLDER_TILING in result.flags


def test_tiling_that_the_user_insists_on_is_refused_where_it_is_wrong(tmp_path):
    lstm = """g (float[T,N,2] x, float[1,64,2] w, float[1,64,16] r) => (float[T,1,N,16] y) {
        y = LSTM<hidden_size=16>(x, w, r) }"""
    module = tmpatch.import_onnx(as_model(lstm), target="iree")
    with pytest.raises(LoweringError, match="data tiling would give wrong numbers"):
        compile_to_file(module, tmp_path / "m.vmfb", [TILING])
