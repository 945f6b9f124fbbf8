import pytest
import torch

from rosplat_ns.data.options import InputConfig
from rosplat_ns.data.scene import ScenePhotos, Sizing
from rosplat_ns.inputs import near_limit
from rosplat_ns.inputs.depth_range import depth_ranges
from splat_core.cache import BudgetCache
from splat_core.host.capture import default_parser, load_capture
from splat_core.scenes.sample import write_sample_capture
from tests.rosplat_ns.scenes import room, room_inputs, room_view

POSITIONS = (-0.41, -0.13, 0.16, 0.38)


@pytest.mark.parametrize("near", [0.3, 2.5])
def test_the_limit_ends_in_front_of_the_true_surfaces_and_never_moves_out(near):
    views, inputs = [room_view(x) for x in POSITIONS], room_inputs(POSITIONS)
    inputs.depth_range[:, 0] = near
    pulled = near_limit.pull_in(inputs.depth_range, views, near_limit.confirmed_points(inputs))
    depth = torch.stack([room().depth(view) for view in views]).flatten(1)
    assert (depth > pulled[:, :1]).float().mean() > 0.99 and pulled[:, 1].equal(inputs.depth_range[:, 1])
    assert (pulled[:, 0] <= near).all() and (pulled[:, 0] >= (depth.amin(1) / 2).clamp(max=near)).all()


def test_a_capture_keeps_the_things_that_have_no_sparse_points(tmp_path):
    write_sample_capture(tmp_path / "room", views=12, width=96, height=72)
    capture = load_capture(default_parser(tmp_path / "room"))
    views, points = [frame.view() for frame in capture.train], capture.points[0].float()
    distance = torch.cdist(points, torch.stack([view.position for view in views])).amin(1)
    far = points[distance > distance.quantile(0.7)]
    near_limit._network.cache_clear()
    state = torch.get_rng_state()
    near, again = (
        ScenePhotos(capture.train, Sizing(InputConfig(), 1), BudgetCache(2**24), far).depth_range[:, 0] for _ in "ab"
    )
    assert near.equal(again) and torch.get_rng_state().equal(state)
    informed = depth_ranges(views, points)[:, 0]
    assert (depth_ranges(views, far)[:, 0] / informed).max() > 2 and (near / informed).max() < 1.4
