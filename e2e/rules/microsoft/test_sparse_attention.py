"""SparseAttention, against onnxruntime with each present bound to its past, as its kernel demands."""

import numpy as np
import onnxruntime

from e2e.harness import assert_all_match, make_case, single_node
from e2e.nodes import MICROSOFT, floats
from tmpatch.processes.isolate import isolated


def in_place(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def sparse(queries, lengths, is_packed, **options):
    """Of three blocks, one layout drops the first from the last row, and the other the second."""
    batch = len(lengths)
    parts = [floats(batch, queries, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    inputs = [
        *([np.concatenate(parts, 2), None, None] if is_packed else parts),
        *(floats(batch, 2, 48, 16, seed=seed) for seed in range(2)),
        np.int32([[0, 1, 3, 5]] * 2),
        np.int32([[0, 0, 1, 1, 2], [0, 0, 1, 0, 2]]),
        np.int32([max(lengths)]),
        np.int32(lengths),
        *(floats(48, 8, seed=seed) for seed in range(2)),
    ]
    options |= {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1, **MICROSOFT}
    model, feeds = single_node("SparseAttention", inputs, outputs=3, **options)
    return make_case(
        model, feeds, expected=isolated(lambda _: in_place(model, feeds), timeout=60).result("running")
    )


def test_a_prompt_and_a_step():
    assert_all_match([sparse(40, [40], True), sparse(1, [41, 41], False, rotary_interleaved=1, scale=0.3)])
