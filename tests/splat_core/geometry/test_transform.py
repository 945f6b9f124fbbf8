import pytest
import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci, _quat_to_rotmat, _spherical_harmonics

from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import rotate_quats, transform_gaussians


def random_similarity(scale):
    similarity = torch.eye(4)
    similarity[:3, :3] = scale * _quat_to_rotmat(torch.randn(4))
    similarity[:3, 3] = scale * torch.randn(3)
    return similarity


def covariances(gaussians):
    return _quat_scale_to_covar_preci(gaussians.quats, gaussians.scales, compute_preci=False)[0]


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_a_moved_eye_sees_the_same_shapes_and_colours(degree, device):
    shapes = [(50, 3), (50, 4), (50, 3), (50,), (50, (degree + 1) ** 2, 3)]
    before = Gaussians(*(torch.randn(shape, device=device) for shape in shapes))
    similarity = random_similarity(2.5).to(device)
    after = transform_gaussians(before, similarity)
    linear, eye = similarity[:3, :3], torch.randn(3, device=device)
    moved_eye = linear @ eye + similarity[:3, 3]
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(after.means - moved_eye, (before.means - eye) @ linear.T, **close)
    torch.testing.assert_close(covariances(after), linear @ covariances(before) @ linear.T, **close)
    torch.testing.assert_close(
        _spherical_harmonics(degree, after.means - moved_eye, after.colors),
        _spherical_harmonics(degree, before.means - eye, before.colors),
        **close,
    )


def test_quaternions_turn_by_any_rotation_half_turns_included():
    rotations = _quat_to_rotmat(torch.cat([torch.eye(4), torch.tensor([[0.0, 1, -1, 0]]), torch.randn(50, 4)]))
    quats = torch.randn(len(rotations), 3, 4)
    turned = _quat_to_rotmat(rotate_quats(quats, rotations))
    torch.testing.assert_close(turned, rotations[:, None] @ _quat_to_rotmat(quats))
