import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from splat_core.capture.frame import Frame
from splat_core.capture.lens import Lens

WIDTH, HEIGHT = 240, 160
K = np.array([[200, 0, 124.0], [0, 190, 77.0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("distortion", "fisheye"),
    [
        ((0.15, -0.05, 0.01, 0, 0.004, -0.003), False),
        ((-0.2, 0, 0, 0, 0, 0), False),
        ((0.05, 0.01, 0, 0.01, 0, 0), True),
    ],
)
def test_a_point_lands_where_the_pinhole_camera_says_at_both_sizes(tmp_path, distortion, fisheye):
    point, none, (k1, k2, k3, k4, p1, p2) = np.array([[[0.38, -0.22, 1.0]]]), np.zeros(3), distortion
    if fisheye:
        seen = cv2.fisheye.projectPoints(point, none, none, K, np.array([k1, k2, k3, k4]))[0][0, 0]
    else:
        seen = cv2.projectPoints(point, none, none, K, np.array([k1, k2, p1, p2, k3], float))[0][0, 0]
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    spot = Image.fromarray((255 * np.exp(-((x - seen[0]) ** 2 + (y - seen[1]) ** 2) / 50)).round().astype(np.uint8))
    spot.save(tmp_path / "large.png")
    spot.resize((WIDTH // 4, HEIGHT // 4), Image.Resampling.BICUBIC).save(tmp_path / "small.png")
    lens = Lens(K[0, 0] / WIDTH, K[1, 1] / HEIGHT, K[0, 2] / WIDTH, K[1, 2] / HEIGHT, distortion, fisheye)
    frame = Frame(tmp_path / "small.png", tmp_path / "large.png", None, torch.eye(4)[:3], lens, (60, 40))

    for scale, path in ((1, frame.path), (4, frame.original)):
        values = frame.read(scale, path).rgb[..., 0].double().numpy()
        y, x = np.mgrid[: 40 * scale, : 60 * scale] + 0.5
        centre = np.array([(values * x).sum(), (values * y).sum()]) / values.sum()
        assert centre == pytest.approx((frame.view(scale).intrinsics.numpy() @ point[0, 0])[:2], abs=0.06 * scale)
