import numpy as np
import pytest
import torch

from hires_splat.make.flight import flight, longest_route
from splat_core.scenes.scene import look_at


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_photos_of_an_orbit_give_a_smooth_orbit(seed):
    angles = np.random.default_rng(seed).permutation(np.linspace(0, 5, 30))
    views = [look_at((2 * np.cos(angle), 2 * np.sin(angle), 0.5), (0, 0, 0), 50, 64, 48) for angle in angles]
    eyes = torch.stack([view.position for view in views])
    distances = torch.cdist(eyes, eyes).numpy() / 2
    assert len(set(np.sign(np.diff(angles[longest_route(distances)])))) == 1 and len(longest_route(distances)) == 30

    path = flight(views, distances, views[0].resized(32, 24))
    places = torch.stack([view.position for view in path])
    assert (places[:, :2].norm(dim=1) - 2).abs().max() < 0.05
    assert places.diff(dim=0).norm(dim=1).max() < 0.03 < 2 < (places[0] - places[-1]).norm()
    subject = torch.stack([view.project(torch.zeros(3))[0] for view in path])
    assert (subject - torch.tensor([16, 12])).abs().max() < 0.5
