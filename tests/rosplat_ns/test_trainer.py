import pytest
import torch

from rosplat_ns.trainer import OneCycleConfig


def test_the_rate_follows_torchs_one_cycle():
    steps, optimizer = 5000, torch.optim.SGD([torch.zeros(1)])
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-4, steps, pct_start=0.01, cycle_momentum=False)
    for step in range(steps):
        # torch reaches its peak one step sooner.
        tolerance = 7e-6 if step < 50 else 1e-7
        assert OneCycleConfig().rate(2e-4, step / steps) == pytest.approx(theirs.get_last_lr()[0], abs=tolerance)
        optimizer.step()
        theirs.step()
    assert OneCycleConfig(lr_final=1e-5).rate(2e-4, 1.0) == pytest.approx(1e-5)
