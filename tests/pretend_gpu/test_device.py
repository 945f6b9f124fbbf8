"""The pretend device itself: it must notice what the other tests count on it to notice."""

import pytest
import torch


@pytest.mark.parametrize(
    ("misuse", "fault"),
    [
        (lambda on_gpu: on_gpu + torch.ones(3), "mixes devices"),
        (lambda on_gpu: torch.ones(3)[on_gpu > 0], "CPU tensor first"),
        (lambda on_gpu: on_gpu.numpy(), "numpy"),
        (lambda on_gpu: on_gpu.normal_(generator=torch.Generator()), "CPU generator"),
    ],
)
def test_what_cuda_refuses_is_noted(gpu, misuse, fault):
    on_gpu = torch.ones(3, device="cuda")
    assert (on_gpu * torch.tensor(2.0))[torch.tensor([0])].is_cuda and on_gpu.cpu().numpy().sum() == 3
    assert not gpu.memory.faults
    misuse(on_gpu)
    assert fault in gpu.memory.faults.pop()


def test_memory_is_counted_and_runs_out(gpu):
    gpu.limit_to(1000)
    first = torch.zeros(150).cuda()
    view = first[:10]
    assert gpu.memory.held == 600
    with pytest.raises(torch.OutOfMemoryError):
        first + 1
    del first, view
    assert (gpu.memory.held, gpu.memory.peak) == (0, 600)
