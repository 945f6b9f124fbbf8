"""DepthSplat behind the backbone interface: the scene's frame, mixed cameras, gradients and files."""

import hashlib
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from rosplat_ns.backbones.config import BackboneConfig
from rosplat_ns.backbones.depthsplat import matching
from rosplat_ns.backbones.depthsplat.matching import Neighbours, cost_volume
from rosplat_ns.backbones.depthsplat.releases import RELEASES, file_name
from rosplat_ns.backbones.interface import PosedImages
from splat_core.errors import UserError
from splat_core.geometry.transform import transform_gaussians
from tests.rosplat_ns.backbones.depthsplat.seeded import REFERENCE, seeded_state
from tests.splat_core.geometry.test_transform import random_similarity

SMALL = "small-re10k-256x256-view2"


@pytest.fixture(scope="module")
def released_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / file_name(SMALL)
    torch.save({"state_dict": seeded_state("small_u4")}, path)
    return path


@pytest.fixture
def backbone(released_file):
    return BackboneConfig("depthsplat", released_file).build()


def small_inputs(device):
    stored = load_file(REFERENCE / "synthetic_small_u4_2views.safetensors", str(device))
    images = F.avg_pool2d(stored["in.image"] / 255, 2)
    intrinsics = stored["in.intrinsics"] * images.new_tensor([[48], [32], [1]])
    return PosedImages(images, stored["in.extrinsics"].inverse(), intrinsics, images.new_tensor([[1, 20], [1.5, 20]]))


@torch.no_grad()
@pytest.mark.usefixtures("without_tf32")
def test_prediction_follows_the_scenes_scale_and_orientation(backbone, device):
    inputs, scale = small_inputs(device), 37.0
    similarity = random_similarity(scale).to(device)
    world_to_camera = inputs.world_to_camera @ similarity.inverse()
    world_to_camera[:, :3] *= scale
    before = backbone.to(device)(inputs)
    after = backbone(replace(inputs, world_to_camera=world_to_camera, depth_range=inputs.depth_range * scale))
    expected = transform_gaussians(before.gaussians, similarity)
    for ours, wanted in [
        (after.depth, before.depth * scale),
        (after.gaussians.means, expected.means),
        (after.gaussians.scales, expected.scales),
        (after.gaussians.colors[:, 1:], expected.colors[:, 1:]),
    ]:
        assert (ours - wanted).norm() < 1e-3 * wanted.norm()
    assert (after.gaussians.quats * expected.quats).sum(-1).abs().min() > 0.999


def test_auxiliary_opacity_starts_as_the_opacity_and_trains_apart(backbone, device):
    predicted = backbone.to(device)(small_inputs(device))
    torch.testing.assert_close(predicted.surface_opacities, predicted.gaussians.opacities)
    (predicted.surface_opacities.sum() + predicted.surface_scales.sum()).backward()
    assert backbone.encoder.gaussian_head[2].bias.grad.nonzero().flatten().tolist() == [3, 4, 5]
    assert backbone.surface_opacity.weight.grad.any()
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())


def test_mixed_precision_keeps_geometry_in_float32(backbone, device):
    inputs = small_inputs(device)
    with torch.autocast(device.type, torch.bfloat16):
        mixed = backbone.to(device)(inputs)
    mixed.gaussians.means.sum().backward()
    assert {each.dtype for each in (*vars(mixed.gaussians).values(), mixed.depth)} == {torch.float32}
    with torch.no_grad():
        assert (mixed.depth / backbone(inputs).depth).log().abs().median() < 0.1


def test_sweep_equals_a_plain_warp_with_each_cameras_own_intrinsics(device, monkeypatch):
    monkeypatch.setattr(matching, "CPU_SAMPLES", 1000)
    stored = load_file(REFERENCE / "synthetic_base_u4_3views.safetensors", str(device))
    intrinsics, poses = stored["in.intrinsics"], stored["in.extrinsics"]
    features = torch.randn(3, 8, 6, 9, device=device, requires_grad=True)
    inverse_depths = 0.01 + 4 * torch.rand(5, 6, 9, device=device)
    ours = cost_volume(features, Neighbours.nearest(intrinsics, poses), 1, inverse_depths)

    v, u = torch.meshgrid(torch.arange(6) / 6, torch.arange(9) / 9, indexing="ij")
    points = (
        torch.stack([u, v, torch.ones_like(u)], -1).to(device) @ intrinsics[1].inverse().T / inverse_depths[..., None]
    )
    plain = 0
    for other in (0, 2):
        relative = poses[other].inverse() @ poses[1]
        landed = (points @ relative[:3, :3].T + relative[:3, 3]) @ intrinsics[other].T
        grid = 2 * landed[..., :2] / landed[..., 2:].clamp(min=1e-3) * points.new_tensor([9 / 8, 6 / 5]) - 1
        warped = F.grid_sample(features[other].expand(5, -1, -1, -1), grid, align_corners=True)
        plain = plain + (warped * features[1]).sum(1).permute(1, 2, 0) / (2 * 8**0.5)
    assert 0 < (plain == 0).float().mean() < 0.9
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(cost.square().sum(), features)[0] for cost in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_a_release_is_fetched_by_its_published_name(released_file, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names: asked.append(names) or released_file)
    backbone = BackboneConfig("depthsplat", release=SMALL).build()
    assert asked == [("haofeixu/depthsplat", "depthsplat-gs-small-re10k-256x256-view2-cfeab6b1.pth")]
    assert (backbone.trained_overlap, backbone.size_multiple) == (2, 16)
    loaded = backbone.state_dict()
    assert all(loaded[key].equal(value) for key, value in seeded_state("small_u4").items())


def test_a_failed_download_names_the_ways_out(monkeypatch):
    def refuse(*_):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(UserError, match="offline.*weights.*sweep"):
        BackboneConfig("depthsplat").build()


def test_a_renamed_file_is_recognized_by_its_contents(tmp_path, monkeypatch):
    path = tmp_path / "model.pth"
    torch.save(seeded_state("small_u4"), path)  # The bare form, with no `state_dict` around it.
    with pytest.raises(UserError, match="settings are unknown"):
        BackboneConfig("depthsplat", path).build()
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    monkeypatch.setitem(RELEASES, SMALL, replace(RELEASES[SMALL], digest=digest))
    config = BackboneConfig("depthsplat", path).resolved()
    assert config.release == SMALL
    keys = config.build().state_dict().keys()
    path.unlink()
    assert config.build(pretrained=False).state_dict().keys() == keys


@pytest.mark.parametrize(
    ("name", "contents", "release", "message"),
    [
        ("depthsplat-gs-small-re10k-256x256-view2-20f39ed8.pth", {}, None, "withdrawn"),
        (file_name(SMALL), {}, "base-re10k-256x256-view2", "release option says"),
        ("tuned.pth", {"encoder.gaussian_head.2.bias": torch.zeros(3)}, SMALL, "is missing"),
        ("tuned.pth", [1, 2], SMALL, "is missing"),
        ("tuned.pth", {"state_dict": BackboneConfig()}, SMALL, "plain tensors"),
    ],
)
def test_unsuitable_files_are_refused(tmp_path, name, contents, release, message):
    torch.save(contents, tmp_path / name)
    with pytest.raises(UserError, match=message):
        BackboneConfig("depthsplat", tmp_path / name, release).build()


def test_another_layouts_weights_are_refused(released_file, tmp_path):
    (tmp_path / "tuned.pth").symlink_to(released_file)
    with pytest.raises(UserError, match="concat_projects.0.weight should have shape"):
        BackboneConfig("depthsplat", tmp_path / "tuned.pth", "small-re10kdl3dv-448x768-randview4-10").build()
