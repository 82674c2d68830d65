"""Our kernels, as `compile` builds them and `Session` calls them, on sizes round their tiles."""

import numpy as np
import onnxruntime
import pytest

import tmpatch
from e2e.kernels import cases
from tmpatch.processes.isolate import isolated

CALLS = 60


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_close(model, feeds, outputs, expected):
    for value, got, wanted in zip(model.graph.output, outputs, expected, strict=True):
        shapes = [x.shape for name, x in feeds.items() if name.split("_")[0] == value.name.split("_")[0]]
        assert got.shape == wanted.shape, (value.name, shapes)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, err_msg=f"{value.name} of {shapes}")


@pytest.mark.parametrize("cpu", ["host", *["x86-64-v3"] * ("avx512f" in tmpatch.describe_cpu().features)])
def test_every_kernel_matches_onnxruntime(cpu, tmp_path):
    model = cases.joined_model()
    built = tmpatch.compile(model, tmp_path / "kernels.vmfb", cpu=cpu, verify=False)

    def sweep(_):
        peer, sessions = oracle(model), [tmpatch.Session(built.output, threads) for threads in (1, 2)]
        for seed in range(CALLS):
            feeds = cases.feeds(model, seed)
            expected = peer.run(None, feeds)
            for session in sessions:
                assert_close(model, feeds, session.run(None, feeds), expected)

    isolated(sweep, timeout=600).result("the sweep")
