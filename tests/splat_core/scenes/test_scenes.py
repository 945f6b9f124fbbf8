import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from scripts.pretraining.random_scenes import Chance, develop, random_scene, random_views
from splat_core.errors import UserError
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.sample import write_sample_capture
from splat_core.scenes.scene import Scene, Shape, Solid, look_at
from splat_core.scenes.textures import Painter
from splat_core.view import View

LAMP = look_at((0.1, 0, 5), (0, 0, 0), 90, 128, 128)


def world_points(view, depth):
    rows, columns = torch.meshgrid(torch.arange(view.height), torch.arange(view.width), indexing="ij")
    pixels = torch.stack([columns + 0.5, rows + 0.5, torch.ones_like(depth)], dim=-1)
    return (pixels @ view.intrinsics.inverse().T * depth[..., None]) @ view.world_to_camera[:3, :3] + view.position


def gauges(scene, points):
    """For each solid, a norm that is under 1 inside it."""
    local = (points.reshape(-1, 3) - scene.centres[:, None]) @ scene.rotations / scene.half_sizes[:, None]
    cylinder = local[..., :2].norm(dim=-1).maximum(local[..., 2].abs())
    return torch.stack([local.abs().amax(-1), local.norm(dim=-1), cylinder])[scene.shapes, torch.arange(len(local))]


@pytest.mark.parametrize("seed", range(3))
def test_rays_stop_at_the_first_surface(seed, device):
    views = random_views(Chance(seed), 2, 37, 26, arc=60)
    scene = random_scene(Chance(seed), views, device)
    depth = RayCaster(scene).depth(views[0]).cpu()

    def gauges_at(share):
        return gauges(scene, world_points(views[0], depth * share).to(device))

    assert ((gauges_at(1) - 1).abs().amin(0) < 2e-3).all()
    for share in torch.linspace(0, 0.995, 30):
        room, *solids = gauges_at(share)
        assert (room < 1).all() and (torch.stack(solids) > 1).all()


def test_distant_detail_averages_out(device):
    checks = Painter(64, 0, device).checks([(0, 0, 0), (1, 1, 1)], 8)
    wall = Scene.of([Solid(Shape.BOX, (0, 0, 0), (9, 0.1, 9), 0, period=0.11)], [checks], LAMP, ambient=1.0)
    near, far = (RayCaster(wall).color(look_at((0, -y, 0), (0, 0, 0), 40, 32, 32)) for y in (0.15, 5))
    assert near.std() > 0.25 and far.std() < 0.02
    assert far.mean().item() == pytest.approx(0.5, abs=0.02)


def test_solids_cast_shadows():
    solids = [Solid(Shape.BOX, (0, 0, -0.1), (9, 9, 0.1), 0), Solid(Shape.BALL, (0, 0, 2.5), (0.3, 0.3, 0.3), 0)]
    caster = RayCaster(Scene.of(solids, [torch.ones(3, 64, 64) / 2], LAMP, ambient=0.4))
    floor = caster.color(look_at((0, -1, 1.5), (0, 0, 0), 70, 33, 33))
    assert floor[16, 16, 0] < 0.6 * floor[16, 0, 0]


def test_the_same_seed_gives_the_same_photos():
    def photos(seed):
        chance = Chance(seed)
        views = random_views(chance, 1, 16, 12, arc=30)
        return develop(chance, RayCaster(random_scene(chance, views)).color(views[0]).permute(2, 0, 1)[None])

    first = photos(1)
    assert torch.equal(first, photos(1)) and (first - photos(2)).abs().mean() > 0.02


def test_the_sample_capture_agrees_with_its_poses_and_points(tmp_path):
    write_sample_capture(tmp_path, views=4, width=96, height=64)
    capture = json.loads((tmp_path / "transforms.json").read_text())
    body = (tmp_path / capture["ply_file_path"]).read_bytes().split(b"end_header\n")[1]
    records = np.frombuffer(body, [("point", "<f4", 3), ("color", "u1", 3)])
    intrinsics = torch.tensor([[capture["fl_x"], 0, capture["cx"]], [0, capture["fl_y"], capture["cy"]], [0, 0, 1]])
    distances = []
    for frame, own in zip(capture["frames"], np.split(records, 4), strict=True):
        view = View.from_opengl(torch.tensor(frame["transform_matrix"])[:3], intrinsics, 96, 64)
        projected = (
            F.pad(torch.tensor(own["point"].copy()), (0, 1), value=1) @ (intrinsics @ view.world_to_camera[:3]).T
        )
        columns, rows = (projected[:, :2] / projected[:, 2:]).long().T
        assert np.array_equal(np.array(Image.open(tmp_path / frame["file_path"]))[rows, columns], own["color"])
        assert Image.open(tmp_path / frame["file_path"].replace("images", "images_4")).size == (24, 16)
        distances.append(math.hypot(*view.position[:2]))
    assert max(distances) > 2 * min(distances)


def test_the_sample_overwrites_nothing_and_checks_its_size(tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(UserError, match="not an empty folder"):
        write_sample_capture(tmp_path)
    with pytest.raises(UserError, match="multiples of 4"):
        write_sample_capture(tmp_path / "new", width=30)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
