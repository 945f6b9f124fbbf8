import math
from dataclasses import replace

import pytest
import torch

from rosplat_ns.inputs.depth_range import depth_ranges, triangulate_points
from rosplat_ns.inputs.images import check_inputs, pose_images, resize_masked, working_size
from rosplat_ns.inputs.views import covering_views, draw_training_views, nearest_views, views_needed
from splat_core.errors import UserError
from splat_core.scenes.scene import look_at
from tests.rosplat_ns.scenes import room, room_inputs, room_view, unproject, wall_inputs, wall_view


def orbit(degrees):
    angles = [math.radians(angle) for angle in degrees]
    views = [look_at((3 * math.cos(angle), 3 * math.sin(angle), 1), (0, 0, 0), 50, 32, 24) for angle in angles]
    return views, torch.tensor([[1.5, 12.0]] * len(views))


def test_nearest_views_weigh_both_place_and_direction():
    views, ranges = orbit([0, 50, 22, 31, 180])
    views.append(look_at(orbit([25])[0][0].position.tolist(), (9, 9, 1), 50, 32, 24))
    assert nearest_views(orbit([25])[0][0], views, torch.cat([ranges, ranges[:1]]), 2) == [2, 3]


def test_covering_views_go_all_around():
    chosen = torch.tensor(covering_views(*orbit(range(0, 360, 10)), 6)) * 10
    assert torch.cat([chosen, chosen[:1] + 360]).diff().max() <= 90
    assert covering_views(*orbit([0, 10]), 8) == [0, 1]


def test_a_long_wall_gets_the_views_that_it_takes_to_see_it_all_twice():
    positions = torch.arange(120) * 0.15
    views, ranges = [wall_view(x) for x in positions.tolist()], torch.tensor([[1.0, 8.0]] * 120)

    def seen_twice(count):  # Each view sees the wall for 1 to either side.
        chosen = positions[covering_views(views, ranges, count)]
        return (((positions[:, None] - chosen).abs() < 1).sum(1) >= 2).float().mean()

    needed = views_needed(views, ranges)
    assert seen_twice(16) < 0.9 and seen_twice(needed) > 0.98 and needed < 2 / 3 * len(views)
    assert views_needed(*orbit(range(60))) == 16 and views_needed(*orbit(range(5))) == 5


@pytest.mark.parametrize(("count", "expected"), [(3, (2, 1)), (5, (3, 2)), (36, (4, 2))])
def test_training_targets_are_never_inputs(count, expected):
    views, ranges = orbit(range(0, 10 * count, 10))
    draws = [draw_training_views(views, ranges, 4, 2, torch.Generator().manual_seed(seed)) for seed in range(12)]
    for inputs, targets in draws:
        assert (len(inputs), len(targets)) == expected and len({*inputs, *targets}) == sum(expected)
    assert len({targets[0] for _, targets in draws}) >= 3


def test_working_size_keeps_the_shape_and_never_enlarges():
    assert working_size(180, 320) == (180, 320)
    width, height = working_size(4000, 3000, multiple=16)
    assert width % 16 == height % 16 == 0 and width / height == pytest.approx(4 / 3, rel=0.05)
    assert width * height == pytest.approx(256 * 448, rel=0.1)


def test_masked_pixels_do_not_bleed_when_resizing():
    mask = torch.ones(32, 32, dtype=torch.bool)
    mask[5:18, 9:22] = False
    image, known = resize_masked(torch.where(mask[..., None], 51, 255).byte().expand(-1, -1, 3), (8, 8), mask)
    assert not known.all() and (image[known] - 0.2).abs().max() < 1e-4


@pytest.mark.parametrize("source", ["points", "photos", "cameras"])
def test_depth_ranges_hold_the_true_depths(source):
    positions = (-0.5, -0.1, 0.2, 0.5)
    views, inputs = [room_view(x, 160, 120) for x in positions], room_inputs(positions, width=160, height=120)
    depth = torch.stack([room().depth(view) for view in views])
    points = {"points": unproject(inputs, depth).flatten(0, 1)[::97], "photos": triangulate_points(inputs)}.get(source)
    near, far = depth_ranges(views, points).T[..., None, None]
    assert ((near < depth) & (depth < far)).float().mean() > 0.99
    assert (near > depth.min() / (3 if points is None else 1.8)).all()


def test_depth_ranges_of_parallel_cameras_follow_their_spread():
    small, large = (depth_ranges([wall_view(0), wall_view(step)], torch.zeros(0, 3)) for step in (0.1, 10))
    torch.testing.assert_close(100 * small, large)


def test_blank_photos_give_no_points():
    assert triangulate_points(wall_inputs([0, 0.2])).shape == (0, 3)


def test_views_that_cannot_give_depth_are_refused():
    def inputs_of(*targets):
        views = [look_at((1, 2, 0), target, 50, 8, 8) for target in targets]
        return pose_images([torch.rand(8, 8, 3)] * 2, views, depth_ranges(views), (8, 8))

    broken = wall_inputs([0, 0.2])
    for inputs, message in [
        (wall_inputs([0]), "at least 2"),
        (wall_inputs([0.3, 0.3]), "no baseline"),
        (inputs_of((0, 0, 0), (0.5, 0, 0)), "no baseline"),
        (wall_inputs([0, 50]), "do not overlap"),
        (replace(broken, world_to_camera=broken.world_to_camera * torch.nan), "NaN"),
    ]:
        with pytest.raises(UserError, match=message):
            check_inputs(inputs)
