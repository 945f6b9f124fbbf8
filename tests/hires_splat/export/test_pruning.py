import pytest
import torch

from hires_splat.export.pruning import pruned
from splat_core.gaussians import Gaussians
from tests.hires_splat.export.scenes import arc, cloud, looking, picture, psnr

VIEWS = [looking((x, -3, 0), (x, 0, 0), size=(384, 256), focal=360.0) for x in (-0.2, 0.2)]


def balls(means, size, opacity=0.99):
    means = torch.as_tensor(means).float().view(-1, 3)
    quats, scales = torch.ones(len(means), 4), torch.full_like(means, size)
    return Gaussians(means, quats, scales, torch.full((len(means),), opacity), torch.ones(len(means), 1, 3))


@pytest.mark.parametrize(
    ("extra", "stays"),
    [
        pytest.param(balls([0, -1, 0], 0.01), True, id="in front"),
        pytest.param(balls([1.9, 0, 0], 0.01), True, id="just past the edge"),
        pytest.param(balls([0, 100, 0], 150), True, id="sky"),
        pytest.param(balls([1.2, 0, 0], 0.1), True, id="a blob in plain sight"),
        pytest.param(balls([0, 1, 0], 0.01), False, id="hidden"),
        pytest.param(balls([0, -4, 0], 0.01), False, id="behind the cameras"),
        pytest.param(balls([0, -1, 0], 0.001, 0.01), False, id="a faint speck"),
        pytest.param(balls([2.3, 0, 0], 0.12), False, id="a blob past the edge"),
    ],
)
def test_what_goes_and_what_stays(extra, stays):
    along = torch.linspace(-0.5, 0.5, 41)
    wall = balls(torch.cartesian_prod(along, torch.zeros(1), along), 0.03)
    kept = pruned(Gaussians.cat([wall, extra]), VIEWS, antialiased=False)
    assert (kept.means == extra.means).all(1).any() == stays


@pytest.mark.parametrize("seed", range(3))
def test_views_between_the_photos_keep_their_look(seed):
    torch.manual_seed(seed)
    scene, views = cloud(4000), arc(9)
    kept = pruned(scene, views[::2], antialiased=False)
    assert len(kept) < 0.8 * len(scene)
    assert min(psnr(picture(kept, view), picture(scene, view)) for view in views[1::2]) > 35


def test_what_only_a_place_between_two_photos_shows_stays():
    """It lies behind two posts, each of which hides it from one photo."""
    posts = balls([[x, -1, z / 20] for x in (-0.33, 0.33) for z in range(-8, 9)] * 4, 0.08)
    scene = Gaussians.cat([posts, balls([0, 0, 0], 0.01)])
    left, right = (looking((x, -3, 0), size=(384, 256), focal=360.0) for x in (-1, 1))

    def stays(*views):
        return (pruned(scene, views, antialiased=False).means == 0).all(1).any()

    assert stays(left, right) and not stays(left) and not stays(right)


def test_without_cameras_only_the_invisible_go():
    scene = Gaussians.cat([balls([0, 0, 0], 1, 0.003), balls([9, 9, 9], 100, 0.005)])
    assert pruned(scene, [], antialiased=False).means.tolist() == [[9, 9, 9]]
