"""The order of the recorder's calls to a made-up CUDA. tests/test_cuda_training.py has the real one."""

import gc
import itertools
from contextlib import contextmanager
from unittest.mock import MagicMock, create_autospec

import pytest
import torch

from splat_core.kernels.graphs import Recorder


@pytest.fixture
def cuda(monkeypatch):
    @contextmanager
    def on_stream(_):
        fake.enter()
        try:
            yield
        finally:
            fake.leave()

    fake, graph = MagicMock(), create_autospec(torch.cuda.CUDAGraph, instance=True)
    fake.CUDAGraph.return_value, fake.stream, fake.default_generators = graph, on_stream, [fake.generator]
    for name in ("capture_begin", "capture_end"):
        getattr(graph, name).side_effect = getattr(fake, name)
    fake.Stream().device, fake.graph_pool_handle = torch.device("cuda", 0), itertools.count().__next__
    fake.memory_reserved.return_value = fake.memory_allocated.return_value = 0
    monkeypatch.setattr(torch, "cuda", fake)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", fake.end_pool, raising=False)
    return fake


def test_work_is_recorded_on_a_stream_of_its_own_and_new_graphs_get_a_new_pool(cuda):
    recorder = Recorder(torch.device("cuda"))
    assert recorder.record(lambda: cuda.work() and gc.isenabled())[1] is False and gc.isenabled()
    order = ["Stream().wait_stream", "enter", "capture_begin", "work", "capture_end", "leave"]
    order.append("current_stream().wait_stream")
    assert [name for name, *_ in cuda.mock_calls if name in order] == order
    recorder.record(cuda.work)
    cuda.empty_cache.assert_not_called()
    recorder.start_over()
    cuda.memory_reserved.return_value = 2**31
    recorder.record(cuda.work)
    assert [call.args[0] for call in cuda.capture_begin.mock_calls if call.args] == [0, 0, 1]
    cuda.empty_cache.assert_called_once()


def test_a_broken_recording_is_ended_and_leaves_nothing_waiting(cuda):
    cuda.work.side_effect = cuda.capture_end.side_effect = RuntimeError("broken off")
    with pytest.raises(RuntimeError, match="broken off"):
        Recorder(torch.device("cuda")).record(cuda.work)
    cuda.capture_end.assert_called_once()
    cuda.generator.graphsafe_set_state.assert_called_once_with(cuda.generator.clone_state())
    cuda.end_pool.assert_called_once_with(0, 0)
    assert gc.isenabled()
