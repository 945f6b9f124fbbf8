"""A painted wall whose every picture is known, and a backbone that is told its depths, right or wrong."""

from dataclasses import replace

import pytest
import torch

from rosplat_ns.backbones.interface import Backbone, PixelGaussians
from rosplat_ns.inputs.images import pose_images
from rosplat_ns.modules.photo_fit import fitted
from rosplat_ns.modules.settling import Effort
from rosplat_ns.prediction import predict, predict_settled
from splat_core.capture.pixels import Pixels
from splat_core.gaussians import Gaussians, rgb_to_sh
from splat_core.images.resampling import to_bytes
from splat_core.photometric.metrics import psnr
from splat_core.render import render
from tests.rosplat_ns.scenes import unproject, wall_view
from tests.rosplat_ns.wall import DISTANCE, wall_colors

SIZE, SKYLINE = 32, 10
VIEWS = [wall_view(x, SIZE) for x in (-1.0, -0.6, -0.2, 0.2, 0.6, 1.0)]
HELD_OUT = wall_view(0.45, SIZE)
EFFORT = Effort(steps=36, gaussians=10_000)


class Told(Backbone):
    def __init__(self, depth):
        super().__init__()
        self.depth = depth

    def forward(self, inputs):
        depth = self.depth.to(inputs.images.device)
        scales = (0.6 / SIZE * depth).reshape(-1, 1).repeat(1, 3)
        opacities = torch.full_like(scales[:, 0], 0.95)
        quats = scales.new_tensor([1, 0, 0, 0]).repeat(len(scales), 1)
        colors = rgb_to_sh(inputs.images.permute(0, 2, 3, 1).reshape(-1, 1, 3))
        gaussians = Gaussians(unproject(inputs, depth).flatten(0, 1), quats, scales, opacities, colors)
        return PixelGaussians(gaussians, depth, scales, opacities)


def picture(view):
    return wall_colors(view.world_to_camera, view.intrinsics, SIZE, SIZE)


def true_depth():
    return torch.full((len(VIEWS), SIZE, SIZE), DISTANCE)


def inputs_of(images):
    return pose_images(images, VIEWS, torch.tensor([[1.0, 8.0]] * len(VIEWS)), (SIZE, SIZE))


def settled(images, depth, device="cpu", masks=None):
    masks = masks or [None] * len(images)
    photos = [(view, Pixels(to_bytes(rgb), mask=mask)) for view, rgb, mask in zip(VIEWS, images, masks, strict=True)]
    inputs = inputs_of([picture(view) for view in VIEWS] if masks[0] is not None else images).to(device)
    return predict_settled(Told(depth), inputs, photos, effort=EFFORT)


def held_out_psnr(gaussians):
    """At the truth's own brightness."""
    image, truth = render(gaussians, HELD_OUT.to(gaussians.means.device)).color.cpu(), picture(HELD_OUT)
    return psnr(image * truth.mean() / image.mean(), truth)


def test_one_views_wrong_depths_no_longer_hang_in_front_of_the_others(device):
    images, depth = [picture(view) for view in VIEWS], true_depth()
    depth[2, 8:24, 8:24] = 1.6
    veiled = held_out_psnr(predict(Told(depth), inputs_of(images)).gaussians)
    scene = settled(images, depth, device)
    assert scene.gaussians.means.device.type == device.type
    assert veiled < 20 and held_out_psnr(scene.gaussians) > 27


def test_the_views_copies_of_a_wall_become_one_that_stays_shut_when_enlarged():
    scene = settled([picture(view) for view in VIEWS], true_depth())
    places_on_the_wall = SIZE * SIZE * 1.5
    assert len(scene.surface) < 1.5 * places_on_the_wall
    assert (render(scene.surface, HELD_OUT.resized(8 * SIZE, 8 * SIZE)).alpha < 0.9).float().mean() < 0.005


def test_photos_of_different_exposure_do_not_vote_each_other_out():
    wall = Told(true_depth())(inputs_of([picture(view) for view in VIEWS])).gaussians[3 * SIZE**2 : 4 * SIZE**2]

    def after(gains):
        photos = [(view, Pixels(to_bytes(gain * picture(view)))) for view, gain in zip(VIEWS, gains, strict=True)]
        return psnr(render(fitted(wall, len(wall), 4 * photos), VIEWS[3]).color, picture(VIEWS[3]))

    assert after([1.1, 0.5, 0.9, 0.4, 1.0, 0.6]) > after([1.0] * 6) - 1 > 20


def test_masked_pixels_have_no_say():
    mask = torch.ones(SIZE, SIZE, dtype=torch.bool)
    mask[10:20, 10:20] = False
    scenes = [
        settled([picture(view).where(mask[..., None], hidden) for view in VIEWS], true_depth(), masks=[mask] * 6)
        for hidden in (0.0, 1.0)
    ]
    torch.testing.assert_close(*(vars(scene.gaussians) for scene in scenes), rtol=0, atol=0)


@pytest.mark.parametrize(("brightness", "is_sky"), [(0.95, True), (0.3, False)])
def test_a_bright_plain_sky_goes_far_behind_but_a_plain_wall_stays(device, brightness, is_sky):
    images, depth = [0.5 * picture(view) for view in VIEWS], true_depth()
    for image in images:
        image[:SKYLINE] = brightness
    if is_sky:  # Each view guesses another depth for it.
        depth[:, :SKYLINE] = torch.linspace(4.2, 7.0, len(VIEWS))[:, None, None]
    means = settled(images, depth, device).surface.means
    rows = SIZE * (means[:, 1] / means[:, 2] + 0.5)
    above, below = means[rows < SKYLINE - 2, 2], means[rows > SKYLINE + 2, 2]
    assert above.min() > 50 if is_sky else above.max() < 1.5 * DISTANCE
    assert below.max() < 1.5 * DISTANCE


def test_nothing_stays_where_the_photographer_stood():
    depth = true_depth()
    depth[0, :, :4] = 0.3  # No other photo looks there.
    means = settled([picture(view) for view in VIEWS], depth).gaussians.means
    assert torch.cdist(means, torch.stack([view.position for view in VIEWS])).min() > 0.5


def test_no_gaussian_grows_wide_enough_to_smear_a_camera_beside_it():
    one = Told(true_depth())(inputs_of([torch.ones(SIZE, SIZE, 3)] * 6)).gaussians[:1]
    one = replace(one, means=torch.tensor([[0.2, 0, DISTANCE]]), scales=torch.full((1, 3), 0.5))
    white = Pixels(torch.full((SIZE, SIZE, 3), 255, dtype=torch.uint8))
    grown = fitted(one, 1, [(VIEWS[3], white)] * 90)
    assert grown.scales.max() > 0.6
    beside = replace(grown, means=torch.tensor([[DISTANCE, 0, 0.1]]), scales=grown.scales.amax().expand(1, 3))
    assert not render(beside, wall_view(0, SIZE)).alpha.any()


def test_a_scene_for_one_target_sides_with_its_nearest_photo():
    images = [picture(view) for view in VIEWS]
    images[0] = images[0].flip(-1)  # It disagrees with all the others.
    photos = [(view, Pixels(to_bytes(image))) for view, image in zip(VIEWS, images, strict=True)]

    def likeness(effort):
        scene = predict_settled(Told(true_depth()), inputs_of(images), photos, effort=effort)
        return psnr(render(scene.gaussians, VIEWS[0]).color, images[0])

    assert likeness(replace(EFFORT, nearest_first=True)) > likeness(EFFORT) + 1
