"""Our network against what the authors' encoder computes."""

from dataclasses import replace

import pytest
import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci, _quat_to_rotmat, _spherical_harmonics
from safetensors import safe_open
from safetensors.torch import load_file

from rosplat_ns.backbones.depthsplat.backbone import DepthSplatBackbone
from rosplat_ns.backbones.depthsplat.decode import SH_DAMPING, decode
from rosplat_ns.backbones.depthsplat.encoder import Encoder
from rosplat_ns.backbones.depthsplat.layers import resize
from rosplat_ns.backbones.depthsplat.releases import LAYOUTS, NEAR, RELEASES, REPOSITORY, file_name
from rosplat_ns.backbones.interface import PosedImages
from tests.rosplat_ns.backbones.depthsplat.seeded import REFERENCE, key_shapes, read_table, seeded_state

CASES = ["small_u4_2views", "small_u4_5views", "small_u8_4views", "base_u2_2views", "base_u4_3views"]
UNITS = 4.0
"""The authors' units in one of the world that our backbone is given."""


def relative_error(ours, stored):
    assert ours.shape == stored.shape
    return float((ours - stored).norm() / stored.norm())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_keys_and_shapes_are_the_checkpoints(layout):
    with torch.device("meta"):
        state = Encoder(LAYOUTS[layout], far=100).state_dict(prefix="encoder.")
    assert {key: tuple(value.shape) for key, value in state.items()} == key_shapes(layout)


def test_releases_are_the_published_ones():
    ours = {file_name(name): release for name, release in RELEASES.items()}
    rows = read_table("checkpoints")
    assert set(ours) == {row["file"] for row in rows}
    for row in rows:
        release = ours[row["file"]]
        assert (REPOSITORY, release.layout, release.superseded_digest) == (
            row["repository"],
            LAYOUTS[row["layout"]],
            row["superseded_hash"],
        )
        assert [release.max_scale, NEAR, release.far] == [float(row[key]) for key in ("scale_max", "near", "far")]
        assert release.most_views == int(row["trained_views"].split("-")[-1])


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
@pytest.mark.usefixtures("without_tf32")
def test_outputs_match(case, device, monkeypatch):
    path = REFERENCE / f"synthetic_{case}.safetensors"
    stored = load_file(path, str(device))
    with safe_open(path, "pt") as file:
        layout, max_scale = file.metadata()["layout"], float(file.metadata()["scale_max"])
    far = float(stored["in.far"][0])
    release = replace(RELEASES["small-re10k-256x256-view2"], layout=LAYOUTS[layout], max_scale=max_scale, far=far)
    with torch.device("meta"):
        backbone = DepthSplatBackbone(release, scene_scale=UNITS)
    backbone.load_released(seeded_state(layout))
    images, intrinsics, poses = stored["in.image"] / 255, stored["in.intrinsics"], stored["in.extrinsics"]

    # These cameras differ, and the authors project into a neighbour with the view's own intrinsics.
    def as_authors(_, arguments):
        ours = arguments[1]
        assert "full.neighbours" not in stored or ours.indices.tolist() == stored["full.neighbours"][:, -2:].tolist()
        return arguments[0], replace(
            ours, projections=intrinsics[:, None] @ intrinsics[ours.indices].inverse() @ ours.projections
        )

    # They also turn colours in the world's frame, where we use the first camera's.
    monkeypatch.setattr(
        "rosplat_ns.backbones.depthsplat.backbone.decode",
        lambda *arguments: decode(*arguments[:5], torch.eye(3, device=device), arguments[6]),
    )
    groups = []
    backbone.encoder.depth_predictor.register_forward_pre_hook(as_authors)
    backbone.encoder.depth_predictor.register_forward_hook(lambda *call: groups.extend(call[2]))
    world_to_camera = poses.inverse()
    world_to_camera[:, :3, 3] /= UNITS
    in_pixels = intrinsics * images.new_tensor([[images.shape[3]], [images.shape[2]], [1]])
    predicted = backbone.to(device)(PosedImages(images, world_to_camera, in_pixels, images.new_ones(len(images), 2)))
    gaussians = predicted.gaussians[::7]
    gaussians = replace(gaussians, means=UNITS * gaussians.means, scales=UNITS * gaussians.scales)
    coarse, fine = (torch.cat([group.inverse_depths[scale] for group in groups]) for scale in (0, -1))
    ours = {
        "out.depth": UNITS * predicted.depth,
        "out.depth_coarse": 1 / resize(coarse, images.shape[2:])[:, 0],
        "full.inv_depth_low": fine,
        "out.means": gaussians.means,
        "out.scales": gaussians.scales,
        "out.opacities": gaussians.opacities,
        "out.covariances": _quat_scale_to_covar_preci(gaussians.quats, gaussians.scales, compute_preci=False)[0],
    }
    for key in {key for key in stored if not key.startswith("in.")} - {"out.sh", "out.quats", "full.neighbours"}:
        assert relative_error(ours[key], stored[key]) < 1e-3, key

    rotations = poses[:, :3, :3].repeat_interleave(images[0, 0].numel(), dim=0)[::7]
    assert (
        relative_error(_quat_to_rotmat(gaussians.quats), rotations @ _quat_to_rotmat(stored["out.quats"].roll(1, -1)))
        < 1e-3
    )
    colors = load_file(REFERENCE / "sh.safetensors", str(device))["to_3dgs"] @ stored["out.sh"].mT
    assert relative_error(gaussians.colors[:, 0], colors[:, 0]) < 1e-3
    assert relative_error(gaussians.colors[:, 1:], colors[:, 1:]) < 1e-3


def test_gsplat_shows_the_colours_that_the_authors_render():
    stored = load_file(REFERENCE / "sh.safetensors")
    count = len(stored["rotation"])
    raw = torch.ones(count, 37, 1, 1)
    raw[:, 10:, 0, 0] = (stored["sh_camera"] / torch.tensor(SH_DAMPING)).flatten(1)
    poses = torch.eye(4).repeat(count, 1, 1)
    poses[:, :3, :3] = stored["rotation"]
    grey, intrinsics = torch.full((count, 3, 1, 1), 0.5), torch.eye(3).repeat(count, 1, 1)
    colors = decode(raw, raw[:, :1], grey, intrinsics, poses, torch.eye(3), 1).colors
    shown = (_spherical_harmonics(2, stored["direction"], colors) + 0.5).clamp(min=0)
    torch.testing.assert_close(shown, stored["colour"], atol=1e-4, rtol=0)
