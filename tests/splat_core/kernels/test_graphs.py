"""Recording on real CUDA, held to what the same work gives when it is launched."""

import gc

import pytest
import torch

from splat_core.kernels.graphs import Recorder
from tests.conftest import needs_cuda

pytestmark = needs_cuda


def test_cuda_replays_on_the_values_of_the_moment_and_a_recording_runs_nothing():
    values, recorder = torch.ones(5, device="cuda"), Recorder(torch.device("cuda"))
    replay, result = recorder.record(lambda: values.mul_(2).cumsum(0))
    assert values.tolist() == [1] * 5 and gc.isenabled()
    values.copy_(torch.arange(5))
    replay()
    assert result.tolist() == [0, 2, 6, 12, 20]


def test_cuda_gets_back_the_memory_of_dropped_graphs():
    recorder, reserved = Recorder(torch.device("cuda")), []
    for megabytes in range(400, 1000, 100):  # Each is too large for the blocks of the last.
        recorder.start_over()
        recorder.record(lambda size=megabytes << 20: torch.ones(size, dtype=torch.uint8, device="cuda").max())
        reserved.append(torch.cuda.memory_reserved() - torch.cuda.memory_allocated())
    assert reserved[-1] < 1200 << 20


def test_a_recording_that_cuda_breaks_off_leaves_random_numbers_and_later_recordings_working():
    values, recorder = torch.ones(5, device="cuda"), Recorder(torch.device("cuda"))
    with pytest.raises(RuntimeError):
        recorder.record(lambda: (values + torch.rand_like(values)).sum().item())
    assert gc.isenabled() and torch.rand(5, device="cuda").lt(1).all()
    recorder.start_over()
    replay, result = recorder.record(lambda: values + 1)
    replay()
    assert result.tolist() == [2] * 5
