from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

from hires_splat.export.opening import at_a_photo, from_outside
from splat_core.capture.viewpoints import up_of
from splat_core.view import View
from tests.hires_splat.export.scenes import arc, cloud, looking

UP = torch.tensor([0, 0, 1.0], dtype=torch.double)
SURVEY = [looking((x, y, 5), (x, y, 0), up=(0, (-1) ** x, 0)) for x in range(4) for y in range(3)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("views", [arc(height=2.5), arc(degrees=315), SURVEY], ids=["from above", "orbit", "drone"])
def test_up_is_found_in_any_frame(views, seed):
    turn = torch.eye(4)
    turn[:3, :3] = torch.from_numpy(Rotation.random(random_state=seed).as_matrix())
    turned = [View(view.world_to_camera @ turn.T, view.intrinsics, view.width, view.height) for view in views]
    assert up_of(turned) @ turn[:3, 2].double() > torch.tensor(3.0).deg2rad().cos()


def test_a_scene_opens_at_a_central_photo_that_is_level():
    views = arc(5)
    views[2] = looking(views[2].position, up=(0.3, 0.3, 1))
    eye = at_a_photo(cloud(), views, UP).eye.float()
    assert eye.allclose(views[1].position) or eye.allclose(views[3].position)


def test_a_camera_that_looks_straight_down_has_an_upright_frame():
    linear = at_a_photo(cloud(), SURVEY, UP).to_upright()[:3, :3]
    rotation = linear / linear.det() ** (1 / 3)
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(3).double())
    torch.testing.assert_close(rotation[1], UP)


@pytest.mark.parametrize(("distance", "at_origin"), [(0, False), (2, True), (100, False)])
def test_a_scene_without_cameras_opens_at_the_origin_only_if_that_is_beside_it(distance, at_origin):
    scene, centre = cloud(), torch.tensor([distance, 0, 0])
    opening = from_outside(replace(scene, means=scene.means + centre), UP)
    assert 1.5 < (opening.eye - centre).norm() < 4 and (opening.target - centre).norm() < 0.2
    assert (opening.eye == 0).all() == at_origin
