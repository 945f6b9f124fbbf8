import numpy as np
import torch
from scipy.spatial import KDTree

from splat_core.capture.pixels import Pixels
from splatsure_ns.training.dense_seeds import with_gaps_filled


def test_new_seeds_lie_on_the_surfaces_that_sparse_points_missed(device):
    from splat_core.scenes.raycast import RayCaster
    from splat_core.scenes.still_life import still_life, still_life_views

    caster, views = RayCaster(still_life()), still_life_views(12, 64, 48)

    def surface(view):
        y, x = torch.meshgrid(torch.arange(view.height) + 0.5, torch.arange(view.width) + 0.5, indexing="ij")
        rays = torch.stack([x, y, torch.ones_like(x)], -1) @ view.intrinsics.inverse().T @ view.world_to_camera[:3, :3]
        return (view.position + rays * caster.depth(view)[..., None]).flatten(0, 1)

    truth = torch.cat([surface(view) for view in views])
    table = truth[(truth[:, :2].abs() < 0.5).all(1)][::40]
    photos = [(view.to(device), Pixels(caster.color(view).mul(255).byte()).to(device)) for view in views]
    filled, _ = with_gaps_filled((table, torch.zeros_like(table, dtype=torch.uint8)), photos)
    before, after = (KDTree(points).query(truth)[0].mean() for points in (table, filled))
    assert torch.equal(filled[: len(table)], table)
    assert after < 0.2 * before
    assert np.median(KDTree(truth).query(filled[len(table) :])[0]) < 0.08
