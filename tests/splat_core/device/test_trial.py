"""Right kernels must pass the trial with room to spare, or a good GPU would be turned down."""

import torch

from splat_core.device.trial import Trial, disagreement
from splat_core.kernels.backends import VARIABLE


def test_each_backend_s_trial_agrees_with_the_cpu_s(backend, monkeypatch):
    ways = ["plain"] if backend.name == "gsplat" else ["plain", "fused", "crowded"]
    if backend.is_slow:  # The interpreter would take minutes over the strip's empty tiles.
        from splat_core.render.gpu import composite

        ways, kernel = ["crowded"], composite.composite  # Its whole steps are held to the CPU's elsewhere.
        monkeypatch.setattr(composite, "composite", lambda tiles, *arguments: kernel(min(tiles, 24), *arguments))
    outcomes = {way: getattr(Trial(backend.device), way)() for way in ways}
    monkeypatch.delenv(VARIABLE, raising=False)
    for way, outcome in outcomes.items():
        expected = getattr(Trial(torch.device("cpu")), "plain" if way == "fused" else way)()
        assert all(value.norm() > 0.01 for value in expected.values())
        assert disagreement(outcome, expected, 0.05 if backend.name == "gsplat" else 0.001) is None
